import Foundation

/// Memory that stays resident for the whole run, to test whether a fault follows memory pressure.
final class Ballast {
    let words: UnsafeMutableBufferPointer<UInt64>

    init(mebibytes: Int) throws {
        let physical = Int(ProcessInfo.processInfo.physicalMemory >> 20)
        guard mebibytes < physical, let memory = malloc(max(1, mebibytes << 20)) else {
            throw Refusal("\(mebibytes) MiB of ballast do not fit in \(physical) MiB of memory")
        }
        let count = (mebibytes << 20) / MemoryLayout<UInt64>.size
        words = .init(start: memory.bindMemory(to: UInt64.self, capacity: count), count: count)
        // Noise, because the system would compress a pattern to nothing.
        var noise: UInt64 = 0x9E37_79B9_7F4A_7C15
        for index in words.indices {
            noise ^= noise << 13
            noise ^= noise >> 7
            noise ^= noise << 17
            words[index] = noise
        }
        mlock(memory, mebibytes << 20)  // where the system allows it; the pages are dirty either way
    }

    deinit { free(words.baseAddress) }
}
