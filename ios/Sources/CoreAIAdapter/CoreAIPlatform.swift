import CoreAILanguageModels
import Foundation
import RunnerCore

/// The only code that touches the coreai-models package.
public struct CoreAIPlatform: Platform {
    public init() {}

    public var conditions: Conditions {
        Conditions(thermalState: thermalState(), freeMemoryBytes: freeMemoryBytes())
    }

    public func watchGpu(with watch: GpuWatch) { MetalTap.shared.attach(watch) }

    public func readGpuMemory() { MetalTap.shared.readMemory() }

    public func forgetCompiled(bundle folder: URL) throws { _ = try PreparedModel.clearCache(at: folder) }

    /// No warm-up: its 256-token batch traps on a decode-only graph, and would grow the cache.
    public func loadEngine(bundle folder: URL, plan: CachePlan) async throws -> any Engine {
        CLILogger.setLevel(to: 1)
        CLILogger.level = 1
        let bundle = try LanguageBundle(at: folder)
        let config = ModelConfig(
            name: bundle.name, tokenizer: bundle.tokenizer, vocabSize: bundle.vocabSize,
            maxContextLength: plan.contextLength(of: bundle.maxContextLength),
            serializedModel: [bundle.modelAssetPath], function: "main")
        let options = EngineOptions(
            variant: plan.engine == .pipelined ? "coreai-pipelined" : "coreai-sequential",
            kvCacheStrategy: plan.strategy == .fixed ? .fixedSize : .growing, kvCacheSize: plan.initialSize)
        let engine = try await EngineFactory.createEngine(
            config: JSONEncoder().encode(config), modelURL: bundle.requireModelURL(for: "main"),
            options: options)
        return CoreAIEngine(engine: engine)
    }
}

private struct CoreAIEngine: Engine {
    let engine: any InferenceEngine

    var reusedPositions: Int { engine.lastPrefixHitCount }

    func generate(
        after context: [Int32], budget: Int, temperature: Double, wantsMore: (Int32) -> Bool
    ) async throws {
        let outputs = try await engine.generate(
            with: context, samplingConfiguration: SamplingConfiguration(temperature: temperature),
            inferenceOptions: InferenceOptions(maxTokens: budget))
        for try await output in outputs {
            guard wantsMore(output.tokenId) else { return }
        }
    }
}

/// Release 0.2.0 has `setLevel(to:)`, and later revisions have `level`. A type's own member wins
/// over these, so calling both compiles against either.
private protocol EitherLoggerSpelling {}

extension EitherLoggerSpelling {
    fileprivate static func setLevel(to level: Int) {}

    fileprivate static var level: Int {
        get { 0 }
        set {}
    }
}

extension CLILogger: EitherLoggerSpelling {}

/// Likewise, release 0.2.0 has no `clearCache(at:)`.
private protocol MayClearCache {}

extension MayClearCache {
    fileprivate static func clearCache(at url: URL) throws -> [URL] { [] }
}

extension PreparedModel: MayClearCache {}
