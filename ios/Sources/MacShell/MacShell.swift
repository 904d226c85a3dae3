import CoreAIAdapter
import Foundation
import RunnerCore

/// `kvcliff-runner run REQUEST.json RESULT.json`
@main
enum MacShell {
    static func main() async {
        let arguments = CommandLine.arguments
        guard arguments.count == 4, arguments[1] == "run" else {
            fail("usage: kvcliff-runner run REQUEST.json RESULT.json")
        }
        do {
            let session = Session(
                request: try Request(contentsOf: URL(fileURLWithPath: arguments[2])),
                resultFile: URL(fileURLWithPath: arguments[3]),
                home: URL(fileURLWithPath: NSHomeDirectory()), platform: CoreAIPlatform())
            try await session.run()
            FileHandle.standardOutput.write(try Data(contentsOf: session.logFile))
        } catch {
            fail("kvcliff-runner: \(error)")
        }
        _exit(0)  // `exit` would run destructors under an engine that is still generating
    }

    private static func fail(_ message: String) -> Never {
        FileHandle.standardError.write(Data("\(message)\n".utf8))
        _exit(1)
    }
}
