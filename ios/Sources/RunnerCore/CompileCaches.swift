import Foundation

/// Where Core AI and Metal keep compiled graphs. On a phone only the app itself can delete them.
struct CompileCaches {
    private let folders: [URL]

    init(home: URL) {
        folders = ["coreai-cache", "com.apple.MetalPerformanceShadersGraph"].map {
            home.appendingPathComponent("Library/Caches/\($0)")
        }
    }

    private var present: [URL] { folders.filter { FileManager.default.fileExists(atPath: $0.path) } }

    var exist: Bool { !present.isEmpty }

    func evict() throws { try present.forEach(FileManager.default.removeItem) }

    /// A compile that dies leaves a part behind, on which every later load fails with POSIX error 2.
    static func arePartial(judgingBy error: any Error) -> Bool {
        let cause = error as NSError
        return (cause.domain, cause.code) == (NSPOSIXErrorDomain, Int(ENOENT))
            || "\(error)".contains("NSPOSIXErrorDomain Code=2 ")
    }
}

/// MPSGraph leaves gigabytes of scratch behind, in a folder for each process. A live process keeps its own.
func removeAbandonedScratch(in temporary: URL) {
    let scratch = temporary.appendingPathComponent("com.apple.MetalPerformanceShadersGraph")
    for name in (try? FileManager.default.contentsOfDirectory(atPath: scratch.path)) ?? [] {
        guard let owner = name.prefixMatch(of: #/mpsgraph-(\d+)-/#).flatMap({ pid_t($0.1) }) else { continue }
        if kill(owner, 0) != 0, errno == ESRCH {
            try? FileManager.default.removeItem(at: scratch.appendingPathComponent(name))
        }
    }
}
