//! Makes every random choice of one thread follow a seed.
//!
//! `rand`, `uuid`, tokio's `select!` and the order of a `HashMap` all take their seeds from the C
//! library's `getrandom`. The test program brings its own, which the linker prefers.

use std::cell::RefCell;

use rand::{Rng, SeedableRng, rngs::StdRng};
use rustix::rand::GetRandomFlags;

thread_local! {
    static SEEDED: RefCell<Option<StdRng>> = const { RefCell::new(None) };
}

/// Call it on a new thread, before anything there has asked for a random number.
pub fn seed_this_thread(seed: u64) {
    SEEDED.set(Some(StdRng::seed_from_u64(seed)));
}

#[expect(unsafe_code, reason = "it stands in for a C function")]
#[unsafe(no_mangle)]
unsafe extern "C" fn getrandom(buffer: *mut u8, length: usize, _flags: u32) -> isize {
    if length == 0 {
        return 0;
    }
    // SAFETY: a caller of getrandom(2) gives `length` bytes to write, and they are zeroed first.
    let buffer = unsafe {
        buffer.write_bytes(0, length);
        std::slice::from_raw_parts_mut(buffer, length)
    };
    let filled = SEEDED.with_borrow_mut(|seeded| match seeded {
        Some(random) => {
            random.fill_bytes(buffer);
            Ok(length)
        }
        None => rustix::rand::getrandom(buffer, GetRandomFlags::empty()),
    });
    filled.map_or(-1, usize::cast_signed)
}
