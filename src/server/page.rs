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
    let scripts = files!("text/javascript": "app.js", "api.js", "dom.js", "overview.js", "charts.js", "tasks.js", "conversation.js", "approvals.js");
    let index = ("/", "text/html; charset=utf-8", include_str!("page/index.html"));
    let styles = files!("text/css": "style.css");
    let mut router = Router::new();
    for (path, content_type, text) in scripts.into_iter().chain(styles).chain([index]) {
        router = router.route(path, get(async move || ([(CONTENT_TYPE, content_type)], text)));
    }
    router
}
