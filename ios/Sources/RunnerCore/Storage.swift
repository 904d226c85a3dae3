import Foundation

/// The phone's free space, for `kvcliff doctor`: devicectl does not tell it.
public struct Storage: Encodable {
    let question: String
    let freeBytes: Int?

    /// Writes Documents/storage.json. `question` tells this answer from an earlier one.
    public static func answer(_ question: String, freeBytes: Int?, container: URL) throws {
        try Storage(question: question, freeBytes: freeBytes)
            .writeAtomically(to: container.appendingPathComponent("Documents/storage.json"))
    }
}
