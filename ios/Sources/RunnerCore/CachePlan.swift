/// What to ask of the engine so that it binds the requested capacity. What it did bind is read from its log.
public struct CachePlan: Sendable {
    static let defaultInitialSize = 256

    public let engine: Request.EngineKind
    public let strategy: Request.Strategy
    let capacity: Int
    private let isPastTheGuard: Bool

    init(_ request: Request) {
        engine = request.engine ?? .pipelined
        strategy = request.strategy
        capacity = request.capacity
        isPastTheGuard = engine == .pipelined && capacity > request.growthCap ?? .max
    }

    /// A growing cache only doubles, so it starts at a size from which doubling lands on the capacity.
    /// A guard limits only growth, so under one the cache starts as an app's does: a larger start would evade it.
    public var initialSize: Int {
        if strategy == .growing, isPastTheGuard { return Self.defaultInitialSize }
        var size = capacity
        while strategy == .growing, size > Self.defaultInitialSize, size.isMultiple(of: 2) { size /= 2 }
        return size
    }

    /// The sequential engine ignores the initial size, and sizes its cache by the context length.
    public func contextLength(of modelContext: Int) -> Int {
        engine == .sequential ? min(capacity, modelContext) : modelContext
    }

    /// The pipelined engine grows its cache to context plus budget before the first token.
    func budget(toRead tokens: Int, after context: Int, isLastTurn: Bool) -> Int {
        isLastTurn && strategy == .growing ? capacity - context : tokens
    }
}
