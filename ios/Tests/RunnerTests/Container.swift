import CoreAIAdapter
import Foundation
import RunnerCore

typealias Json = [String: Any]

/// An app's container with a bundle in it. Cells run through the real adapter, on the stand-in engine.
final class Container {
    let url = FileManager.default.temporaryDirectory.appendingPathComponent("runner \(UUID())")

    init() throws {
        let language: Json = ["tokenizer": "none", "vocab_size": 1000, "max_context_length": 4096]
        try write(["name": "m", "assets": ["main": "m.aimodel"], "language": language], to: "m/metadata.json")
        try write([:], to: "m/m.aimodel/main.mlirb")
        setenv("CFFIXED_USER_HOME", url.path, 1)
        setenv("STAND_IN_SCRIPT", url.path + "/script.json", 1)
        unsetenv("COREAI_CHUNK_THRESHOLD")
    }

    deinit { try? FileManager.default.removeItem(at: url) }

    func write(_ json: Json, to path: String) throws {
        let file = url.appendingPathComponent(path)
        try FileManager.default.createDirectory(
            at: file.deletingLastPathComponent(), withIntermediateDirectories: true)
        try JSONSerialization.data(withJSONObject: json).write(to: file, options: .atomic)
    }

    func read(_ path: String) throws -> Json {
        try JSONSerialization.jsonObject(with: Data(contentsOf: url.appendingPathComponent(path))) as! Json
    }

    func has(_ path: String) -> Bool { FileManager.default.fileExists(atPath: "\(url.path)/\(path)") }

    func session(_ changes: Json = [:], runId: String = "r1") throws -> Session {
        let usual: Json = [
            "protocol": 1, "run_id": "r1", "bundle": "m", "prompt_ids": [5, 6, 7], "tokens": 6,
            "capacity": 2048, "strategy": "fixed", "compile_cache": "warm", "temperature": 0, "ballast_mib": 0,
        ]
        try write(usual.merging(changes) { $1 }, to: "Documents/request.json")
        return try Session(runId: runId, container: url, build: "7", platform: CoreAIPlatform())
    }

    func run(_ changes: Json = [:], script: Json = [:]) async throws -> Json {
        try write(script, to: "script.json")
        try await session(changes).run()
        return try read("Documents/runs/r1/result.json")
    }

    var log: String {
        get throws { try String(contentsOfFile: url.path + "/Documents/runs/r1/log.txt", encoding: .utf8) }
    }
}
