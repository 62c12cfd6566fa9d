//! A job is stopped after every possible prefix of its writes, and goes on from there.

use futures::future::join_all;
use regie::store::{Append, Store, StoreError};
use regie::workflow::{Step, Workflow};
use regie::{CallFault, Event, Record};

use crate::support::*;

/// Each of the three tasks has two agents, and each of those pays twice.
const PAYMENTS: usize = 3 * 2 * 2;

/// What a run did outside its own memory.
#[derive(Clone)]
enum Deed {
    Wrote(Append),
    Requested,
    Paid(String),
}

/// The world of one run: a store that notes every deed in order, and chance for how long things take.
#[derive(Clone)]
struct World {
    store: MemoryStore,
    deeds: Arc<Mutex<Vec<Deed>>>,
    chance: Arc<Mutex<fastrand::Rng>>,
}

#[regie::async_trait]
impl Store for World {
    async fn append(&self, append: Append) -> Result<(), StoreError> {
        self.dawdle().await;
        self.note(Deed::Wrote(append.clone()));
        self.store.append(append).await
    }

    async fn load(&self, task: &str) -> Result<Vec<Record>, StoreError> {
        self.store.load(task).await
    }

    async fn spent(&self) -> Result<Usd, StoreError> {
        self.store.spent().await
    }

    async fn history(&self, session: &str, task: &str) -> Result<Vec<Vec<Record>>, StoreError> {
        self.store.history(session, task).await
    }
}

impl World {
    /// The world as a crash after these deeds leaves it.
    async fn after(deeds: &[Deed], seed: u64) -> Self {
        let store = MemoryStore::default();
        for deed in deeds {
            if let Deed::Wrote(append) = deed {
                store.append(append.clone()).await.unwrap();
            }
        }
        Self { store, deeds: Arc::default(), chance: Arc::new(fastrand::Rng::with_seed(seed).into()) }
    }

    fn note(&self, deed: Deed) {
        self.deeds.lock().unwrap().push(deed);
    }

    async fn dawdle(&self) {
        let millis = self.chance.lock().unwrap().u64(0..20);
        sleep(Duration::from_millis(millis)).await;
    }

    fn tool(&self, name: &'static str) -> Tool {
        #[derive(serde::Deserialize, schemars::JsonSchema)]
        struct Subject {
            prompt: String,
        }
        let world = self.clone();
        Tool::function(name, "Acts.", move |Subject { prompt }, _| {
            let world = world.clone();
            async move {
                if name == "pay" {
                    world.note(Deed::Paid(prompt.clone()));
                }
                world.dawdle().await;
                Ok(format!("{name}({prompt})"))
            }
        })
    }

    /// It pays twice and asks `source`, all at once, and answers with what that said.
    fn agent(&self, name: &str, source: &'static str) -> Agent {
        let world = self.clone();
        let model = scripted(move |request| {
            world.note(Deed::Requested);
            let about = |detail: &str| json!({"prompt": format!("{}/{detail}", prompts(request)[0])});
            match last_outcomes(request) {
                None => Reply::call(source, about("more")).and_call("pay", about("1")).and_call("pay", about("2")),
                Some(outcomes) => Reply::answer(outcomes[0].as_ref().unwrap().as_str().unwrap()),
            }
        });
        Agent::new(name, priced(model.latency(Duration::from_millis(5))))
    }

    async fn run_job(&self) -> (Vec<TaskResult>, Vec<Deed>) {
        let (look, pay) = (self.tool("look").idempotent(true), self.tool("pay"));
        let workflow = Workflow::new("flow")
            .step(Step::tool("facts", look.clone(), json!({"prompt": "{{ item }}"})).for_each("['x', 'y']"))
            .step(Step::agent("act", "lead", "{{ steps.facts.output | join('+') }}").needs(["facts"]));
        let builder = Runtime::builder()
            .agent(self.agent("lead", "helper").tool(pay.clone()).subagents(["helper"]))
            .agent(self.agent("helper", "look").tools([look, pay]))
            .workflow(workflow);
        let runtime = builder.store(self.clone()).concurrency(2).start().await.unwrap();
        let tasks = [("a", "lead"), ("b", "flow"), ("c", "lead")];
        let results = join_all(tasks.map(|(id, agent)| runtime.run(Task::new(id).id(id).agent(agent)))).await;
        runtime.shutdown().await;
        (results.into_iter().map(Result::unwrap).collect(), self.deeds.lock().unwrap().clone())
    }
}

fn count_events(deeds: &[Deed], is_wanted: fn(&Event) -> bool) -> usize {
    let written = deeds.iter().flat_map(|deed| if let Deed::Wrote(append) = deed { &append.records[..] } else { &[] });
    written.filter(|record| is_wanted(&record.event)).count()
}

fn requests(deeds: &[Deed]) -> usize {
    deeds.iter().filter(|deed| matches!(deed, Deed::Requested)).count()
}

#[tokio::test(start_paused = true)]
async fn a_crash_after_any_write_loses_no_work_and_repeats_no_effect() {
    for seed in 0..3 {
        let (_, whole) = World::after(&[], seed).await.run_job().await;
        // Each crash comes just before a write, when the most has been done that is not on record.
        let writes = (0..whole.len()).filter(|&at| matches!(whole[at], Deed::Wrote(_)));
        for crash in writes.chain([whole.len()]) {
            let (before, case) = (&whole[..crash], format!("seed {seed}, crash at {crash}"));
            let world = World::after(before, seed + crash as u64).await;
            let (results, after) = world.run_job().await;
            let both = [before, &after].concat();

            let answers: Vec<_> = results.iter().map(|result| result.answer().expect(&case)).collect();
            assert_eq!(
                answers,
                ["a", "look(x)+look(y)", "c"].map(|prompt| format!("look({prompt}/more/more)")),
                "{case}"
            );

            let recorded = count_events(before, |event| matches!(event, Event::Replied { .. }));
            assert_eq!(recorded + requests(&after), requests(&whole), "{case}: a recorded reply was paid for again");
            let reserved = count_events(&both, |event| matches!(event, Event::Requested { .. }));
            assert!(reserved >= requests(&both), "{case}: a request left without a reservation");
            let cost: Usd = results.iter().filter_map(|result| result.cost_usd).sum();
            assert_eq!(cost, world.spent().await.unwrap(), "{case}");

            let mut paid: Vec<_> =
                both.iter().filter_map(|deed| if let Deed::Paid(what) = deed { Some(what) } else { None }).collect();
            paid.sort();
            assert!(paid.windows(2).all(|pair| pair[0] != pair[1]), "{case}: paid twice: {paid:?}");
            let unknown = count_events(&after, |event| {
                matches!(event, Event::CallEnded { fault: Some(CallFault::OutcomeUnknown), .. })
            });
            assert!(paid.len() + unknown >= PAYMENTS, "{case}: a payment was silently left out");
        }
    }
}
