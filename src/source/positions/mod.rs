//! The file in which a source that can read again saves how far its events are safe.

mod saver;
mod store;

pub(super) use self::saver::Saver;
#[cfg(feature = "tail")]
pub(super) use self::store::set_aside;
pub(super) use self::store::{Loaded, Store, decode, encode};
