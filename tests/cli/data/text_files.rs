//! The job file and the files that go with it, as editors save them.

use crate::support::*;

#[derive(Clone, Copy, Debug)]
enum Encoding {
    Utf8,
    Utf8WithMark,
    Utf16Le,
    Utf16Be,
}

fn encode(text: &str, encoding: Encoding) -> Vec<u8> {
    let marked = format!("\u{feff}{text}");
    match encoding {
        Encoding::Utf8 => text.into(),
        Encoding::Utf8WithMark => marked.into(),
        Encoding::Utf16Le => marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        Encoding::Utf16Be => marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
    }
}

const FILES: [&str; 6] = ["job.toml", "system.md", "prompt.md", "schema.json", "servers.json", "ids.txt"];

fn rig_with_files() -> Rig {
    let mut rig = Rig::new();
    rig.agent("system_file = 'system.md'\nprompt_file = 'prompt.md'\noutput_schema_file = 'schema.json'");
    rig.job("job.mcp_config = 'servers.json'").tasks(3).mock.script(|_| Reply::say("{}"));
    rig.write("system.md", "Grüße.\nBe brief.");
    rig.write("prompt.md", "Für\n{{ prompt }}\n");
    rig.write("schema.json", "{\n\"type\": \"object\"\n}\n");
    rig.write("servers.json", "{\n\"mcpServers\": {}\n}\n");
    rig.write("ids.txt", "1\n3\n");
    rig
}

#[test]
fn another_encoding_or_line_ending_is_the_same_job() {
    let encodings = [Encoding::Utf8, Encoding::Utf8WithMark, Encoding::Utf16Le, Encoding::Utf16Be];
    each(cross(encodings, ["\r\n", "\r"]), |(encoding, line_ending)| {
        let rig = rig_with_files();
        rig.run("", 0);
        for name in FILES {
            rig.write(name, encode(&rig.read(name).replace('\n', line_ending), encoding));
        }
        rig.run("--redo-ids ids.txt", 0);
        let mut sent: Vec<_> =
            rig.mock.requests().iter().map(|sent| format!("{}|{}", sent.system, sent.prompt())).collect();
        assert_eq!(sent.len(), 5);
        sent.sort();
        sent.dedup();
        assert_eq!(sent.len(), 3, "{sent:?}");
    });
}

#[test]
fn a_file_in_an_unmarked_encoding_is_refused_by_name() {
    each(FILES, |name| {
        let rig = rig_with_files();
        let unmarked_utf16 = encode("1", Encoding::Utf16Le)[2..].to_vec();
        for content in [b"Gr\xfc\xdfe".to_vec(), unmarked_utf16] {
            rig.write(name, content);
            let refusal = rig.start("--redo-ids ids.txt").exits(2).stderr;
            assert_contains(&refusal, name);
            assert_contains(&refusal, "save it as UTF-8");
        }
    });
}

#[test]
fn a_store_that_took_carriage_returns_for_part_of_the_prompt_is_of_the_same_job() {
    let mut rig = Rig::new();
    let job = rig.tasks(2).read("job.toml");
    // Earlier releases took the file for this prompt.
    rig.agent(r#"prompt = "Say\r{{ prompt }}""#).run("--limit 1", 0);
    rig.write("job.toml", job.replace("[agents.main]", "[agents.main]\nprompt_file = 'prompt.md'"));
    rig.write("prompt.md", "Say\r{{ prompt }}");
    rig.run("", 0);
    assert_eq!((rig.mock.requests().len(), rig.mock.last_request().prompt()), (2, "Say\ntask 2"));
}
