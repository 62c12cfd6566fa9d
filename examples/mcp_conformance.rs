//! The client that the MCP conformance runner tests. It calls each tool of the server at the URL that
//! it is given, through an agent with a scripted model. `docs/mcp.md` says how to run it.

use std::error::Error;

use regie::model::Scripted;
use regie::tool::{McpServer, Tool};
use regie::{Agent, Reply, Runtime};
use serde_json::json;

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let url = std::env::args().nth(1).ok_or("usage: mcp_conformance URL")?;
    // One scenario sends a form and expects its defaults back.
    let server = McpServer::http("server", &url, []).await?.accept_form_defaults(true);

    let calls = server.tools().map(|(name, tool)| {
        let arguments = if name == "add_numbers" { json!({"a": 2, "b": 3}) } else { json!({}) };
        Reply::call(tool.spec().name.as_str(), arguments)
    });
    let script: Vec<Reply> = calls.chain([Reply::answer("done")]).collect();
    let tools: Vec<Tool> = server.tools().map(|(_, tool)| tool).collect();

    let agent = Agent::new("client", Scripted::new(script).into_model()).tools(tools);
    let runtime = Runtime::builder().agent(agent).start().await?;
    let result = runtime.run("Call each tool.").await?;
    runtime.shutdown().await;
    server.close().await;
    println!("{result:?}");
    Ok(())
}
