import XCTest

@testable import RunnerCore

final class BoundCapacityTests: XCTestCase {
    private func shape(_ size: Int) -> String {
        "44 layers × 1 batch × 8 heads × \(size) context × 128 head_dim, Total: 352 MB"
    }

    func testEveryLineThatReportsAnAllocation() {
        for line in [
            "StaticKVCache allocated: \(shape(2048))",
            "StaticKVCache allocated: batch=1 × heads=8 × context=2048 × head_dim=128, Total: 8 MB",
            "GrowingKVCache allocated (initial): \(shape(2048))",
            "GrowingKVCache pipelined grow: 256 → 2048, \(shape(2048))",
            "KV cache grew to 2048 for prompt (48 tokens)",
            "KV cache grew (pipelined) to 2048",
            "KV cache grew: 1024 → 2048",
            "KV cache: dynamic=true, initial=2048, key=[44, 1, 8, -1, 128] → [44, 1, 8, 2048, 128]",
            "KV cache: dynamic=false, initial=4096, key=[44, 1, 8, 2048, 128] → [44, 1, 8, 2048, 128]",
            "KV cache: capacity=2048, states=[\"keyCache\", \"valueCache\"]",
        ] {
            XCTAssertEqual(boundCapacity(inLog: "before\n\(line)\nafter\n", positionsUsed: 64), 2048, line)
        }
    }

    func testTheLastAllocationCountsAndTheGuardsWishesDoNot() {
        let log = """
            GrowingKVCache allocated (initial): \(shape(256))
            iOS dynamic-KV guard: capping maxTokens 2000 -> 976 (KV capacity limited to 1024)
            KV cache grew to 1024 for prompt (48 tokens)
            Logits buffer grew to capacity 4096 (1 MB)
            """
        XCTAssertEqual(boundCapacity(inLog: log, positionsUsed: 64), 1024)
    }

    func testAnEchoOfTheRequestIsNoEvidence() {
        let log = "  - kvCacheSize: 2048 (override)\nCreated fixedSize KV cache with size 2048\n"
        XCTAssertNil(boundCapacity(inLog: log, positionsUsed: 64))
    }

    func testASizeBelowWhatWasUsedIsUnknown() {
        XCTAssertEqual(boundCapacity(inLog: "KV cache: capacity=256, states=[]", positionsUsed: 256), 256)
        XCTAssertNil(boundCapacity(inLog: "KV cache: capacity=256, states=[]", positionsUsed: 257))
    }
}
