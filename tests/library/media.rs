//! A client of one's own gets attachments only if it says that it takes them.

use regie::model::{ModelClient, Request};
use regie::{Attachment, FailureKind};

use crate::support::*;

const GIF: &[u8] = b"GIF89a\x01\x00\x01\x00\x00\x00\x00;";

/// Says how many bytes it was sent.
struct Scale {
    takes_attachments: bool,
}

#[regie::async_trait]
impl ModelClient for Scale {
    async fn complete(&self, request: Request<'_>) -> Result<Reply, regie::model::ModelError> {
        let attachments: Vec<_> = request.messages().iter().flat_map(Message::attachments).collect();
        Ok(Reply::answer(request.content(attachments[0]).unwrap().len().to_string()))
    }

    fn takes_attachments(&self) -> bool {
        self.takes_attachments
    }
}

async fn run(takes_attachments: bool) -> regie::TaskResult {
    let agent = Agent::new("main", regie::model::Model::new("own", "scale", Scale { takes_attachments }));
    let runtime = Runtime::builder().agent(agent).start().await.unwrap();
    runtime.run(Task::new("Weigh it.").attach(Attachment::from_bytes(GIF).unwrap())).await.unwrap()
}

#[tokio::test]
async fn a_client_that_takes_attachments_can_read_them() {
    assert_eq!(run(true).await.output, GIF.len().to_string());
}

#[tokio::test]
async fn with_any_other_client_the_task_fails_before_a_request() {
    let result = run(false).await;
    assert_eq!((result.error.unwrap().kind, result.turns), (FailureKind::BadTask, 0));
}
