import CoreAIAdapter
import Foundation
import RunnerCore
import UIKit

/// Runs the cell that KVCLIFF_RUN_ID names, then ends the process.
final class SceneDelegate: UIResponder, UIWindowSceneDelegate {
    var window: UIWindow?
    private let label = UILabel()
    private var run: Session?

    func scene(
        _ scene: UIScene, willConnectTo session: UISceneSession,
        options connectionOptions: UIScene.ConnectionOptions
    ) {
        guard let scene = scene as? UIWindowScene else { return }
        label.text = "kvcliff starts this app from your Mac."
        label.textColor = .gray
        label.textAlignment = .center
        label.numberOfLines = 0
        let controller = UIViewController()
        controller.view = label
        window = UIWindow(windowScene: scene)
        window?.rootViewController = controller
        window?.makeKeyAndVisible()
    }

    func sceneWillEnterForeground(_ scene: UIScene) {
        if let question = ProcessInfo.processInfo.environment["KVCLIFF_ASK_STORAGE"] {
            let home = URL(fileURLWithPath: NSHomeDirectory())
            try? Storage.answer(question, freeBytes: availableStorageBytes(at: home), container: home)
            _exit(0)
        }
        guard run == nil, let runId = ProcessInfo.processInfo.environment["KVCLIFF_RUN_ID"] else { return }
        UIApplication.shared.isIdleTimerDisabled = true
        do {
            let session = try Session(
                runId: runId, container: URL(fileURLWithPath: NSHomeDirectory()),
                build: Bundle.main.object(forInfoDictionaryKey: "CFBundleVersion") as? String,
                platform: CoreAIPlatform())
            run = session
            label.text = "kvcliff is running a cell.\nLeave this app in front."
            Task.detached(priority: .userInitiated) {
                do { try await session.run() } catch { session.interrupt() }
                _exit(0)  // `exit` would run destructors under an engine that is still generating
            }
        } catch {
            label.text = "kvcliff could not start the cell: \(error.localizedDescription)"
        }
    }

    /// iOS rejects GPU work from the background, and the garbage that follows would look like the fault.
    func sceneDidEnterBackground(_ scene: UIScene) {
        guard let run else { return }
        run.interrupt()
        _exit(0)
    }
}
