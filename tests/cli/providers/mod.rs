//! What particular providers say, and what they must be sent.

mod replies;
mod requests;
