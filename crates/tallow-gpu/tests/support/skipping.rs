//! Tests that need what not every machine has. Other crates' tests share this file.

use std::fmt::Display;
use std::io::Write;

/// What the test needs, or else `None` after a line that the test harness doesn't hide.
///
/// A need that `TALLOW_TEST_REQUIRE` names, as in `wgpu,nvrtc`, fails the test instead.
pub fn or_skip<T>(need: &str, found: Result<T, impl Display>) -> Option<T> {
    let why = match found {
        Ok(found) => return Some(found),
        Err(why) => why,
    };
    let required = std::env::var("TALLOW_TEST_REQUIRE").unwrap_or_default();
    assert!(!required.split(',').any(|name| name == need), "{need} is required: {why}");
    let line = format!("SKIPPED {}: {why}\n", std::thread::current().name().unwrap_or("a test"));
    std::io::stderr().write_all(line.as_bytes()).unwrap();
    None
}
