/// The KV length that the engine last said it allocated. The cache is private, so its log is the only witness.
///
/// Lines that echo what was asked ("Created … with size", "kvCacheSize") are not evidence.
func boundCapacity(inLog log: String, positionsUsed: Int) -> Int? {
    let reports = [
        #/KVCache (?:allocated|pipelined grow).* (\d+) context /#,
        #/KVCache (?:allocated|pipelined grow).* context=(\d+) /#,
        #/KV cache grew (?:\(pipelined\) )?to (\d+)/#,
        #/KV cache grew: \d+ → (\d+)/#,
        #/KV cache: dynamic=.* → \[.*, (\d+), \d+\]/#,
        #/KV cache: capacity=(\d+)/#,
    ]
    for line in log.split(whereSeparator: \.isNewline).reversed() where line.contains("KV") {
        guard let size = reports.lazy.compactMap({ line.firstMatch(of: $0)?.1 }).first else { continue }
        // Some sequential engines grow without a word. A size below what was used is out of date.
        return Int(size).flatMap { $0 >= positionsUsed ? $0 : nil }
    }
    return nil
}
