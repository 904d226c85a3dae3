import Foundation

/// How the stand-in misbehaves: a JSON file, named by STAND_IN_SCRIPT and read anew each time.
struct Script: Decodable {
    /// From this capacity on, tokens are garbage and the GPU complains.
    var corruptFrom: Int?
    /// A growing cache is kept at or below this, as by the guard of `0.2.1-zoo`.
    var guardAt: Int?
    /// The engine logs no capacity.
    var silent: Bool?
    /// The engine drops its cache between turns.
    var forgetful: Bool?
    var hot: Bool?
    /// In place of the third token: `kill`, `trap`, `throw`, `freeze`, `wedge` or `background`.
    var mishap: String?

    static var current: Script {
        let path = ProcessInfo.processInfo.environment["STAND_IN_SCRIPT"] ?? ""
        guard let data = FileManager.default.contents(atPath: path) else { return Script() }
        return try! JSONDecoder().decode(Script.self, from: data)
    }
}
