//! A server with a cache.

use super::{ANN, BOB, with_users};
use crate::cache::number_the_replies;
use crate::support::*;

#[test]
fn a_user_gets_only_their_own_replies_and_a_session_keeps_none() {
    let rig = with_users();
    number_the_replies(&rig);
    let server = rig.serve("--cache replies.db");
    let (ann, bob) = (server.with_token(ANN), server.with_token(BOB));
    for (user, reply) in [(&ann, "reply 1"), (&bob, "reply 2"), (&ann, "reply 1"), (&bob, "reply 2")] {
        assert_eq!(user.run(json!({"input": "Who am I?"})).output(), reply);
    }
    assert_eq!(ann.run(json!({"input": "Who am I?", "session": "diary"})).output(), "reply 3");
    assert_eq!(rig.json("cache replies.db")["replies"], 2);
}
