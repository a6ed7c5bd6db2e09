//! Work outside teams, for people and their own coding sessions.

mod attention;
mod bundles;
mod decisions;
mod dispatches;
pub mod gates;
mod items;
mod listings;
pub mod sessions;
mod terms;

use maestro_runtime::Router;

pub use self::items::{add, note};
pub use self::listings::next_step;
use crate::Ledger;

pub fn route(router: &mut Router, ledger: &Ledger) {
    /// Each is performed on the project of the caller's directory.
    macro_rules! here {
        ($($module:ident: $($act:ident),+;)+) => {$($(
            ledger.serve(router, |draft, request| draft.enter_here().and_then(|()| $module::$act(draft, request)));
        )+)+};
    }
    here! {
        items: start, release, reclaim, finish, cancel, block, unblock;
        listings: show, list, trace, ready;
        decisions: draft, lock;
        dispatches: open, accept, confirm, cancel, unseal, show, list, file_handback, show_handback;
        attention: list, greet;
        terms: add, show, list;
        bundles: open, advance, save, show, list;
    }
    ledger.serve(router, decisions::show);
    ledger.serve(router, decisions::list);
    ledger.serve(router, attention::brief);
}
