// Test only: as much of UIKit's interface as the app uses, so that the app builds and runs on Linux.
// SIGUSR1 sends it to the background.

@_exported import Foundation

@MainActor open class UIResponder { public required init() {} }

public final class UIApplication: UIResponder {
    public static let shared = UIApplication()
    public var isIdleTimerDisabled = false
}

public class UIScene: UIResponder { public final class ConnectionOptions {} }
public final class UIWindowScene: UIScene {}

public final class UISceneSession {
    public struct Role {}
    public let role = Role()
}

public final class UISceneConfiguration {
    public var delegateClass: AnyClass?
    public init(name: String?, sessionRole: UISceneSession.Role) {}
}

public final class UIColor: Sendable { public static let gray = UIColor() }
public enum NSTextAlignment { case natural, center }
public class UIView: UIResponder {}

public final class UILabel: UIView {
    public var text: String?
    public var textColor: UIColor!
    public var textAlignment = NSTextAlignment.natural
    public var numberOfLines = 1
}

public final class UIViewController: UIResponder { public var view: UIView! }

public final class UIWindow: UIView {
    public var rootViewController: UIViewController?
    public convenience init(windowScene: UIWindowScene) { self.init() }
    public func makeKeyAndVisible() {}
}

@MainActor public protocol UIWindowSceneDelegate: UIResponder {
    var window: UIWindow? { get set }
    func scene(_ scene: UIScene, willConnectTo session: UISceneSession, options: UIScene.ConnectionOptions)
    func sceneWillEnterForeground(_ scene: UIScene)
    func sceneDidEnterBackground(_ scene: UIScene)
}

@MainActor public protocol UIApplicationDelegate: UIResponder {
    func application(
        _ application: UIApplication, configurationForConnecting connectingSceneSession: UISceneSession,
        options: UIScene.ConnectionOptions
    ) -> UISceneConfiguration
}

extension UIApplicationDelegate {
    public static func main() {
        let (session, scene) = (UISceneSession(), UIWindowScene())
        let configuration = Self().application(.shared, configurationForConnecting: session, options: .init())
        let delegate = (configuration.delegateClass as! any UIWindowSceneDelegate.Type).init()
        signal(SIGUSR1, SIG_IGN)
        let background = DispatchSource.makeSignalSource(signal: SIGUSR1, queue: .main)
        background.setEventHandler { MainActor.assumeIsolated { delegate.sceneDidEnterBackground(scene) } }
        background.resume()
        delegate.scene(scene, willConnectTo: session, options: .init())
        delegate.sceneWillEnterForeground(scene)
        // A phone whose idle timer runs locks itself.
        if !UIApplication.shared.isIdleTimerDisabled { delegate.sceneDidEnterBackground(scene) }
        withExtendedLifetime(background) { while true { RunLoop.main.run(until: .distantFuture) } }
    }
}
