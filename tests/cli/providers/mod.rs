//! What particular providers say, and what they must be sent.

mod extras;
mod live_check;
mod replies;
mod requests;
