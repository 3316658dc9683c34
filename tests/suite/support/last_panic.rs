//! Repeats why a test failed after its providers' logs, since CI may show only the last lines.

use std::{cell::RefCell, panic, sync::Once};

thread_local! {
    static MESSAGE: RefCell<String> = const { RefCell::new(String::new()) };
}

pub fn remember() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let print = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            MESSAGE.set(info.to_string());
            print(info);
        }));
    });
}

pub fn repeat() {
    MESSAGE.with_borrow(|message| eprintln!("--- the test {message}"));
}
