import Foundation

struct EngineError: LocalizedError { let errorDescription: String? }

/// Sizes and logs its cache by the real engines' rules. Its "model" is a checksum of the context.
final class StandInEngine: InferenceEngine, @unchecked Sendable {
    private let script = Script.current
    private let config: ModelConfig
    private let isSequential: Bool
    private let grows: Bool
    private var capacity: Int
    private var history: [Int32] = []
    private var produced = 0
    private(set) var lastPrefixHitCount = 0

    init(_ config: ModelConfig, _ asset: URL, _ options: EngineOptions) throws {
        self.config = config
        isSequential = options.variant == "coreai-sequential"
        grows = options.kvCacheStrategy != .fixedSize
        let usual = grows ? min(256, config.maxContextLength) : config.maxContextLength
        capacity = isSequential ? usual : options.kvCacheSize ?? usual

        let weights = try FileManager.default.attributesOfItem(atPath: asset.path + "/main.mlirb")
        guard weights[.type] as? FileAttributeType == .typeRegular else {
            throw EngineError(errorDescription: "The asset is a symbolic link")
        }
        try FileManager.default.createDirectory(
            atPath: NSHomeDirectory() + "/Library/Caches/coreai-cache", withIntermediateDirectories: true)
        CLILogger.log("Created \(options.kvCacheStrategy) KV cache with size \(options.kvCacheSize ?? 0)")
        if isSequential {
            report("KV cache: dynamic=true, initial=\(capacity), key=[2, 1, 2, -1, 8] → [2, 1, 2, \(capacity), 8]")
        } else {
            report((grows ? "GrowingKVCache allocated (initial): " : "StaticKVCache allocated: ") + shape)
        }
    }

    private var shape: String { "2 layers × 1 batch × 2 heads × \(capacity) context × 8 head_dim, Total: 1 MB" }

    private func report(_ line: String) { if script.silent != true { CLILogger.log(line) } }

    private func reserve(_ needed: Int) throws {
        guard needed > capacity else { return }
        guard grows else {
            throw EngineError(
                errorDescription: "KV cache capacity exceeded: need \(needed) tokens but only \(capacity) available.")
        }
        let old = capacity
        while capacity < needed { capacity *= 2 }
        if isSequential {
            capacity = min(capacity, config.maxContextLength)
            report("KV cache grew: \(old) → \(capacity)")
        } else {
            report("GrowingKVCache pipelined grow: \(old) → \(capacity), \(shape)")
        }
    }

    func generate(
        with input: [TokenId], samplingConfiguration: SamplingConfiguration, inferenceOptions: InferenceOptions
    ) async throws -> Outputs {
        guard input.count == 1 || ProcessInfo.processInfo.environment["COREAI_CHUNK_THRESHOLD"] == "1" else {
            fatalError("Shape at dimension 1 of \(input.count) is not a valid substitution for source shape 1")
        }
        lastPrefixHitCount = script.forgetful != true && input.starts(with: history) ? history.count : 0
        history = input
        var budget = min(inferenceOptions.maxTokens ?? .max, config.maxContextLength - input.count)
        if let cap = script.guardAt, grows, !isSequential {
            guard input.count < cap else {
                throw EngineError(errorDescription: "Context length exceeded: position 0 >= max context length \(cap)")
            }
            budget = min(budget, cap - input.count)
        }
        if !isSequential { try reserve(input.count + budget) }
        return Outputs(engine: self, left: budget, isSampled: samplingConfiguration.temperature > 0)
    }

    private func nextToken(isSampled: Bool) throws -> Int32 {
        try reserve(history.count)
        produced += 1
        if produced == 3 { try suffer(script.mishap) }
        var token = (history.reduce(0) { $0 + Int($1) } * 31 + history.count) % config.vocabSize
        if isSampled { token = (token + 1) % config.vocabSize }
        if capacity >= script.corruptFrom ?? .max {
            if produced == 1 { complainOfMemory() }
            token = (token + config.vocabSize / 2) % config.vocabSize
        }
        history.append(Int32(token))
        return Int32(token)
    }

    private func complainOfMemory() {
        let lines = """
            Error: command buffer exited with error status.
            \tInsufficient Memory (00000008:kIOGPUCommandBufferCallbackErrorOutOfMemory)

            """
        FileHandle.standardError.write(Data(lines.utf8))
    }

    private func suffer(_ mishap: String?) throws {
        switch mishap {
        case nil: return
        case "throw": throw EngineError(errorDescription: "GPU buffer allocation failed")
        case "trap": fatalError("Engine not returned")
        case "kill":
            complainOfMemory()
            kill(getpid(), SIGKILL)
        case "freeze": kill(getpid(), SIGSTOP)
        case "background": kill(getpid(), SIGUSR1)
        default: break
        }
        Thread.sleep(forTimeInterval: 600)
    }

    struct Outputs: InferenceOutputSequence, AsyncIteratorProtocol {
        typealias Element = InferenceOutput
        typealias Failure = any Error

        let engine: StandInEngine
        var left: Int
        let isSampled: Bool

        func makeAsyncIterator() -> Outputs { self }

        mutating func next() async throws -> InferenceOutput? {
            guard left > 0 else { return nil }
            left -= 1
            return InferenceOutput(tokenId: try engine.nextToken(isSampled: isSampled))
        }
    }
}
