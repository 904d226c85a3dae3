#if canImport(Glibc)
@preconcurrency import Glibc
#endif
import Foundation

/// Sends stdout and stderr to a file, unbuffered, so that the last words before a crash are kept.
final class LogCapture {
    private let file: URL
    private let originals: [(stream: Int32, copy: Int32)]

    init(to file: URL) throws {
        let descriptor = open(file.path, O_WRONLY | O_CREAT | O_TRUNC | O_APPEND, 0o644)
        guard descriptor >= 0 else { throw POSIXError(POSIXErrorCode(rawValue: errno) ?? .EIO) }
        fflush(nil)
        setvbuf(stdout, nil, _IONBF, 0)
        self.file = file
        originals = [STDOUT_FILENO, STDERR_FILENO].map { ($0, dup($0)) }
        for original in originals { dup2(descriptor, original.stream) }
        close(descriptor)
    }

    var text: String { String(decoding: (try? Data(contentsOf: file)) ?? Data(), as: UTF8.self) }

    func end() {
        for original in originals {
            dup2(original.copy, original.stream)
            close(original.copy)
        }
    }
}
