import CoreAIAdapter
import RunnerCore
import XCTest

final class SessionTests: XCTestCase {
    private let heartbeat = "Documents/runs/r1/heartbeat.json"

    func testTheLastHeartbeatNamesTheRunAndTheBuild() async throws {
        let container = try Container()
        _ = try await container.run()
        let beat = try container.read(heartbeat)
        XCTAssertEqual(["run_id", "build", "phase"].map { beat[$0] as? String }, ["r1", "7", "finished"])
        XCTAssertEqual(beat["tokens"] as? Int, 6)
    }

    func testAnInterruptedRunNeverReadsAsFinished() async throws {
        let container = try Container()
        let session = try container.session()
        session.interrupt()
        try await session.run()
        XCTAssertEqual(try container.read(heartbeat)["phase"] as? String, "interrupted")
    }

    func testARequestForAnotherRunOrOutsideTheFolderIsNotRun() throws {
        let container = try Container()
        XCTAssertThrowsError(try container.session(runId: "r2"))
        XCTAssertThrowsError(try container.session(["run_id": "../r1"], runId: "../r1"))
    }

    func testEarlierRunsAreDeleted() throws {
        let container = try Container()
        try container.write([:], to: "Documents/runs/r0/result.json")
        _ = try container.session()
        XCTAssertFalse(container.has("Documents/runs/r0"))
    }

    #if !canImport(Darwin)
    func testStorageCountsWhatTheSystemWouldPurge() throws {
        let container = try Container()
        try container.write(["availableBytes": 1 << 50], to: "script.json")
        XCTAssertEqual(availableStorageBytes(at: container.url), 1 << 50)
    }

    func testAHotDeviceCoolsBeforeAnythingLoads() async throws {
        let container = try Container()
        try container.write(["hot": true], to: "script.json")
        let session = try container.session()
        let running = Task { try await session.run() }
        for _ in 0..<3000 where (try? container.read(heartbeat))?["phase"] as? String != "cooling" {
            try await Task.sleep(for: .milliseconds(10))
        }
        let loadedWhileHot = container.has("Library/Caches/coreai-cache")
        try container.write([:], to: "script.json")
        try await running.value
        XCTAssertFalse(loadedWhileHot)
        let details = try container.read("Documents/runs/r1/result.json")["details"] as! Json
        XCTAssertNotNil(details["cooled_s"])
    }
    #endif
}
