// swift-tools-version: 6.0

// The package as its tests build it: Apple's modules are replaced by Tests/StandIns.
// `kvcliff setup` builds the same sources with Release/Package.swift, and leaves Tests behind.

import PackageDescription

let package = Package(
    name: "Runner",
    platforms: [.macOS("15.0")],
    targets: [
        .target(name: "RunnerCore"),
        .target(name: "CoreAIAdapter", dependencies: ["RunnerCore", "CoreAILanguageModels"]),
        .executableTarget(name: "StandInMacShell", dependencies: ["CoreAIAdapter"], path: "Sources/MacShell"),
        .executableTarget(name: "StandInApp", dependencies: ["CoreAIAdapter", "UIKit"], path: "App"),
        .target(name: "CoreAILanguageModels", path: "Tests/StandIns/CoreAILanguageModels"),
        .target(name: "UIKit", path: "Tests/StandIns/UIKit"),
        .testTarget(name: "RunnerTests", dependencies: ["RunnerCore", "CoreAIAdapter"]),
    ]
)
