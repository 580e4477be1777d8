//! The policy that every back end shares.
//!
//! A [`Client`] has one lease at a time, and keeps what it knows of it in a
//! [`Session`](session::Session). Callers never talk to the server: they put an
//! [`Entry`](entry::Entry) in the session's table and watch its [`state`]. The lease's [`task`]
//! does the rest, which is why a caller can vanish at any moment.

mod acquire;
mod entry;
mod grant;
mod inquiries;
mod mutexes;
mod owned;
mod pump;
mod request;
mod session;
mod settings;
mod shared;
mod state;
mod table;
mod task;
mod watchdog;

pub(crate) use self::acquire::{OnWait, Wait, busy};
pub(crate) use self::grant::Grant;
pub(crate) use self::mutexes::NameMutexes;
pub(crate) use self::request::within;
pub(crate) use self::settings::{CallOptions, MAX_LABEL, Settings, check_label};
pub(crate) use self::shared::Client;
