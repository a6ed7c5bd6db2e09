//! OTP's supervision on ractor. `docs/supervision.md` lists where it differs, and why.

mod actor;
mod children;
mod handle;
mod node;
mod spec;
mod supervisor;

pub use actor::{Actor, Alarm, Context, Events};
pub use children::{ChildError, Children};
pub use handle::{CallError, Handle, MAILBOX_LIMIT};
pub use maestro_protocols::tree::Strategy;
pub use node::{Pulse, Reporter, Tree};
pub use spec::{Budget, ChildSpec, Restart, Shutdown, Supervisor};
