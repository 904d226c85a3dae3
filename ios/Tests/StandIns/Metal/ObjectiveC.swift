// Test only: the Objective-C runtime's functions that the adapter calls, over one table of methods.

public typealias IMP = OpaquePointer
public typealias Method = OpaquePointer
public struct Selector { let name: String }

public func sel_registerName(_ name: UnsafePointer<CChar>) -> Selector { Selector(name: String(cString: name)) }

public func object_getClass(_ object: Any?) -> AnyClass? { object.map { type(of: $0 as AnyObject) } }

public func class_getInstanceMethod(_ owner: AnyClass?, _ selector: Selector) -> Method? {
    owner == Queue.self ? Queue.methods[selector.name].map { Method($0) } : nil
}

public func method_setImplementation(_ method: Method, _ implementation: IMP) -> IMP {
    let slot = UnsafeMutablePointer<IMP>(method)
    defer { slot.pointee = implementation }
    return slot.pointee
}
