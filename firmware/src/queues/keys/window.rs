//! Memory windows: keys that a send WQE binds to part of a region, for peers alone.
//!
//! A window of type 1 serves every QP of its PD, and is unbound by a bind of no bytes. One of type 2
//! serves only the QP that bound it, and must be invalidated before its next bind.

use ferronic_bindings::host::command::{Access, AllocWindow, Refusal};
use ferronic_bindings::host::completion::Fault;
use ferronic_bindings::host::work::Bind;

use super::region::{Region, TYPE_2, WINDOW};
use super::table::{Entry, Users};
use super::{Owner, end_use, insert};
use crate::hal::shared::Lock;
use crate::hal::{Hardware, Lookup};
use crate::queues::barrier::Barrier;

pub fn allocate(hw: impl Hardware, arguments: &AllocWindow) -> Result<(), Refusal> {
    let kind = match arguments.kind {
        1 => WINDOW,
        2 => WINDOW | TYPE_2,
        _ => return Err(Refusal::BadAttribute),
    };
    insert(hw, &Region::unbound(arguments.key, arguments.pd.into(), kind))
}

/// Performs the bind in the WQE of the last lookup. The window's last binding ends at the barrier returned.
#[cold]
#[inline(never)]
pub fn bind(hw: impl Hardware, qp: Owner) -> Result<Option<Barrier>, Fault> {
    let new: Bind = Lookup(hw).wqe_detail();
    let users = hw.locked(Lock::KEYS, || {
        let entry = Entry::with_index_of(hw, new.key).ok_or(Fault::BadWindow)?;
        let kind = check_window(&entry.load(), qp.pd, &new)?;
        let (window, parent) = if new.length == 0 {
            (Region::unbound(new.key, qp.pd, kind), None)
        } else {
            let parent = Entry::in_slot_of(hw, new.region).ok_or(Fault::BindForbidden)?;
            (parent.load().window(qp.pd, kind, &new)?, Some(parent))
        };
        let users = unbind(hw, entry);
        entry.store(&window);
        if let Some(parent) = parent {
            entry.attach(parent, qp.qpn);
        }
        // A window keeps its users, since another hart may bind it again before their barrier has passed.
        Ok(entry.add_users(users))
    })?;
    Ok(end_use(hw, new.key, users))
}

/// The window's part of `rxe_check_bind_mw`. Returns the bits that give its type.
fn check_window(window: &Region, pd: u32, new: &Bind) -> Result<Access, Fault> {
    let kind = Access(window.access.0 & (WINDOW | TYPE_2).0);
    let is_allowed = match kind.contains(TYPE_2) {
        true => !window.is_valid && new.length != 0,
        false => kind == WINDOW && !new.access.contains(Access::ZERO_BASED),
    };
    if is_allowed && window.pd == pd { Ok(kind) } else { Err(Fault::BadWindow) }
}

/// Ends a window's binding, if it has one, under the lock. Returns who has used it.
#[cold]
#[inline(never)]
pub(super) fn unbind(hw: impl Hardware, window: Entry) -> Users {
    let (attributes, users) = (window.attributes(), window.users());
    if attributes.is_valid()
        && let Some(region) = window.parent(hw)
    {
        window.invalidate(attributes);
        region.add_windows(-1);
        // The region may be deregistered at once, and must then wait for those users too.
        region.add_users(users);
    }
    users
}

#[cfg(test)]
mod tests {
    use ferronic_bindings::ids::Key;
    use zerocopy::FromZeros;

    use super::*;

    #[test]
    fn each_type_has_its_own_rules_for_a_bind() {
        let allows = |kind, is_valid, length, access| {
            let window = Region { is_valid, ..Region::unbound(Key::new(0x100), 7, kind) };
            let bind = Bind { length, access, ..Bind::new_zeroed() };
            assert_eq!(check_window(&window, 8, &bind), Err(Fault::BadWindow));
            check_window(&window, 7, &bind) == Ok(kind)
        };
        let (none, zero_based, second) = (Access::NONE, Access::ZERO_BASED, WINDOW | TYPE_2);
        assert!(allows(WINDOW, false, 1, none) && allows(WINDOW, true, 1, none));
        assert!(allows(WINDOW, true, 0, none) && !allows(WINDOW, false, 1, zero_based));
        assert!(allows(second, false, 1, none) && allows(second, false, 1, zero_based));
        assert!(!allows(second, true, 1, none) && !allows(second, false, 0, none));
        assert!(!allows(none, true, 1, none), "a region is no window");
    }
}
