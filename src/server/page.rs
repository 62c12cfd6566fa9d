//! The web page, embedded in the binary.

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;

/// Each file's route, content type and text.
macro_rules! files {
    ($kind:literal: $($name:literal),*) => {
        [$((concat!("/", $name), concat!($kind, "; charset=utf-8"), include_str!(concat!("page/", $name)))),*]
    };
}

pub(super) fn router<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let scripts = files!("text/javascript":
        "actions.js", "address.js", "api.js", "app.js", "approvals.js", "attachments.js", "card.js", "charts.js",
        "comparison.js", "composer.js", "controls.js", "conversation.js", "dom.js", "filters.js", "messages.js",
        "notices.js", "overview.js", "reply.js", "requests.js", "sessions.js", "tasks.js", "text.js", "words.js"
    );
    let index = ("/", "text/html; charset=utf-8", include_str!("page/index.html"));
    let styles = files!("text/css": "style.css");
    let mut router = Router::new();
    for (path, content_type, text) in scripts.into_iter().chain(styles).chain([index]) {
        router = router.route(path, get(async move || ([(CONTENT_TYPE, content_type)], text)));
    }
    router
}
