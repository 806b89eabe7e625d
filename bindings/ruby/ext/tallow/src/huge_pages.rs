//! Huge pages for the memory that asks for them, which is Tallow's weights and large tensors.
//!
//! Ruby turns them off for its whole process, because its own heap would swell with them after a fork. That costs a
//! model up to a tenth of its speed. Here they are allowed again, but never for memory that didn't ask.

#![allow(unsafe_code)]

use std::ffi::c_ulong;

/// `PR_THP_DISABLE_EXCEPT_ADVISED`, which Linux knows from 6.18 on.
const EXCEPT_ADVISED: c_ulong = 1 << 1;

pub fn allow_where_asked_for() {
    let system_waits_to_be_asked = || {
        std::fs::read_to_string("/sys/kernel/mm/transparent_hugepage/enabled")
            .is_ok_and(|modes| modes.contains("[madvise]"))
    };
    if !set_disabled(true, EXCEPT_ADVISED) && system_waits_to_be_asked() {
        set_disabled(false, 0);
    }
}

/// Returns whether the system agreed.
fn set_disabled(is_disabled: bool, flags: c_ulong) -> bool {
    const UNUSED: c_ulong = 0;
    // SAFETY: this option takes no pointers, and changes only the size of the pages behind memory.
    unsafe { libc::prctl(libc::PR_SET_THP_DISABLE, c_ulong::from(is_disabled), flags, UNUSED, UNUSED) == 0 }
}
