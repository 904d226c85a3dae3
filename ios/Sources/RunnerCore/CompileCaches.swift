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
}
