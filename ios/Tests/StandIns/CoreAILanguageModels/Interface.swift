// Test only: the signatures that the adapter uses, as apple/coreai-models declares them in release
// 0.2.0, or with -DLATER_RUNTIME as it does at 86b363d.

import Foundation

public struct CLILogger {
    nonisolated(unsafe) private static var current = 0

    #if LATER_RUNTIME
    public static var level: Int {
        get { current }
        set { current = newValue }
    }
    #else
    static var level: Int { current }
    public static func setLevel(to level: Int) { current = level }
    #endif

    static func log(_ message: String) { if level >= 1 { print(message) } }
}

public struct PreparedModel: Sendable {
    #if LATER_RUNTIME
    @discardableResult
    public static func clearCache(at url: URL) throws -> [URL] {
        print("Cleared the specializations")
        return [url]
    }
    #endif
}

public struct LanguageBundle: Sendable {
    private struct Metadata: Decodable {
        struct Language: Decodable { let tokenizer: String, vocab_size: Int, max_context_length: Int }
        let name: String, assets: [String: String], language: Language
    }

    private let folder: URL
    private let metadata: Metadata

    public init(at url: URL) throws {
        folder = url
        metadata = try JSONDecoder().decode(
            Metadata.self, from: Data(contentsOf: url.appendingPathComponent("metadata.json")))
    }

    public var name: String { metadata.name }
    public var tokenizer: String { metadata.language.tokenizer }
    public var vocabSize: Int { metadata.language.vocab_size }
    public var maxContextLength: Int { metadata.language.max_context_length }
    public var modelAssetPath: String { metadata.assets["main"]! }

    public func requireModelURL(for key: String) throws -> URL {
        folder.appendingPathComponent(metadata.assets[key]!)
    }
}

public struct ModelConfig: Codable, Sendable {
    let vocabSize: Int
    let maxContextLength: Int

    public init(
        name: String, tokenizer: String, vocabSize: Int, maxContextLength: Int, serializedModel: [String],
        function: String
    ) {
        self.vocabSize = vocabSize
        self.maxContextLength = maxContextLength
    }
}

public enum KVCacheStrategy: Sendable { case auto, fixedSize, growing, chunked }

public struct EngineOptions: Sendable {
    let variant: String?
    let kvCacheStrategy: KVCacheStrategy
    let kvCacheSize: Int?

    public init(variant: String? = nil, kvCacheStrategy: KVCacheStrategy = .auto, kvCacheSize: Int? = nil) {
        self.variant = variant
        self.kvCacheStrategy = kvCacheStrategy
        self.kvCacheSize = kvCacheSize
    }
}

public struct SamplingConfiguration: Sendable {
    let temperature: Double

    public init(temperature: Double, topK: Int? = nil, topP: Double? = nil) {
        precondition(temperature >= 0)
        self.temperature = temperature
    }
}

public struct InferenceOptions: Sendable {
    let maxTokens: Int?

    public init(maxTokens: Int? = nil, includeLogits: Bool = false, forcedContinuation: [Int32]? = nil) {
        self.maxTokens = maxTokens
    }
}

public struct InferenceOutput: Sendable { public let tokenId: Int32 }

public protocol InferenceOutputSequence: AsyncSequence<InferenceOutput, any Error> {}

public protocol InferenceEngine: Sendable {
    associatedtype OutputSequence: InferenceOutputSequence
    typealias TokenId = Int32

    func generate(
        with input: [TokenId], samplingConfiguration: SamplingConfiguration, inferenceOptions: InferenceOptions
    ) async throws -> OutputSequence

    var lastPrefixHitCount: Int { get }
}

public struct EngineFactory {
    public static func createEngine(
        config: Data, modelURL: URL, options: EngineOptions = EngineOptions()
    ) async throws -> any InferenceEngine {
        try StandInEngine(JSONDecoder().decode(ModelConfig.self, from: config), modelURL, options)
    }
}

#if !canImport(Darwin)
extension ProcessInfo {
    public enum ThermalState: Sendable { case nominal, fair, serious, critical }

    public var thermalState: ThermalState { Script.current.hot == true ? .serious : .nominal }
}

extension URLResourceKey {
    public static var volumeAvailableCapacityForImportantUsageKey: URLResourceKey { .isDirectoryKey }
}

extension URLResourceValues {
    public var volumeAvailableCapacityForImportantUsage: Int64? { Script.current.availableBytes ?? 64 << 30 }
}
#endif
