import Foundation
import RunnerCore

#if os(iOS)
import os
#elseif !os(macOS)
import CoreAILanguageModels  // the stand-in declares the readings that only Apple's Foundation has
#endif

func thermalState() -> Conditions.ThermalState {
    let known: [ProcessInfo.ThermalState: Conditions.ThermalState] = [
        .nominal: .nominal, .fair: .fair, .serious: .serious, .critical: .critical,
    ]
    return known[ProcessInfo.processInfo.thermalState] ?? .unknown
}

/// On iOS, what the app may still take before it is killed. Elsewhere, the system's free pages.
func freeMemoryBytes() -> Int? {
    #if os(iOS)
    return Int(os_proc_available_memory())
    #elseif os(macOS)
    var pages: UInt32 = 0
    var size = MemoryLayout<UInt32>.size
    guard sysctlbyname("vm.page_free_count", &pages, &size, nil, 0) == 0 else { return nil }
    return Int(pages) * Int(getpagesize())
    #else
    return sysconf(Int32(_SC_AVPHYS_PAGES)) * Int(getpagesize())
    #endif
}

/// The space that an app can get: what is free, and what the system would purge to make room.
public func availableStorageBytes(at folder: URL) -> Int? {
    let volume = try? folder.resourceValues(forKeys: [.volumeAvailableCapacityForImportantUsageKey])
    return volume?.volumeAvailableCapacityForImportantUsage.map { Int($0) }
}
