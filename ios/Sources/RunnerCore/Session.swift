import Foundation

/// One run and its files: the result, with `heartbeat.json` and `log.txt` beside it.
public final class Session: Sendable {
    public let logFile: URL
    private let request: Request
    private let resultFile: URL
    private let home: URL
    private let platform: any Platform
    private let gpu = GpuWatch()
    private let heartbeat: Heartbeat

    /// `home` holds Library/Caches, and a bundle that is named by a relative path.
    public init(request: Request, resultFile: URL, home: URL, build: String? = nil, platform: any Platform) {
        let folder = resultFile.deletingLastPathComponent()
        self.request = request
        self.resultFile = resultFile
        self.home = home
        self.platform = platform
        logFile = folder.appendingPathComponent("log.txt")
        heartbeat = Heartbeat(
            file: folder.appendingPathComponent("heartbeat.json"), runId: request.runId, build: build,
            platform: platform, gpu: gpu)
    }

    /// The run that the host left in an app's container. Earlier runs are deleted, since the host cannot.
    public convenience init(runId: String, container: URL, build: String?, platform: any Platform) throws {
        let request = try Request(contentsOf: container.appendingPathComponent("Documents/request.json"))
        guard request.runId == runId else { throw Refusal("request.json belongs to another run") }
        guard runId.wholeMatch(of: #/\w[\w.-]*/#) != nil else { throw Refusal("the run id is no file name") }
        let runs = container.appendingPathComponent("Documents/runs")
        try? FileManager.default.removeItem(at: runs)
        let folder = runs.appendingPathComponent(runId)
        try FileManager.default.createDirectory(at: folder, withIntermediateDirectories: true)
        self.init(
            request: request, resultFile: folder.appendingPathComponent("result.json"), home: container,
            build: build, platform: platform)
    }

    /// The engine may still be generating when this returns. End the process: a cache never shrinks.
    public func run() async throws {
        let log = try LogCapture(to: logFile)
        defer { log.end() }
        heartbeat.start()
        let cell = Cell(request: request, home: home, platform: platform, heartbeat: heartbeat, log: log, gpu: gpu)
        try await cell.run().writeAtomically(to: resultFile)
        heartbeat.enter(.finished)
    }

    /// Tells the host that this run says nothing about the device, whatever it may yet write.
    public func interrupt() { heartbeat.enter(.interrupted) }
}
