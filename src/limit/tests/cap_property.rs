//! Whatever tasks do, and whenever caps change or the process dies, no cap is passed and nobody waits for ever.

use std::cell::Cell;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tokio::time::timeout;

use super::*;

const USERS: usize = 2;
/// Each token of output costs a dollar.
const MAX_OUTPUT: u64 = 400;

#[derive(Clone, Debug)]
struct TaskPlan {
    user: Option<usize>,
    cap: Option<u64>,
    /// Its sub-agents, which run side by side, each with its cap.
    branches: Vec<(Option<u64>, Vec<RequestPlan>)>,
    parks_for: Option<u64>,
    cancelled_at: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
struct RequestPlan {
    model: usize,
    input: u64,
    output: u64,
    millis: u64,
    /// With whether its bill is lost.
    failure: Option<(FailureClass, bool)>,
}

#[derive(Clone, Debug)]
struct RunPlan {
    cap: u64,
    /// When the cap changes, and to what.
    new_caps: Vec<(u64, u64)>,
    killed_at: Option<u64>,
    keeps_running: bool,
    concurrency: usize,
    limits: Limits,
    tasks: Vec<TaskPlan>,
}

fn any_request() -> impl Strategy<Value = RequestPlan> {
    use FailureClass::*;
    let rejections = [Hint::Request, Hint::Either, Hint::Account].map(Rejected);
    let classes = [[RateLimited, Overloaded, Unreachable, TimedOut, Failed].as_slice(), &rejections].concat();
    let failure = prop::option::weighted(0.3, (prop::sample::select(classes), any::<bool>()));
    (0..2_usize, 0..60_u64, 0..MAX_OUTPUT, 0..50_u64, failure)
        .prop_map(|(model, input, output, millis, failure)| RequestPlan { model, input, output, millis, failure })
}

fn any_task() -> impl Strategy<Value = TaskPlan> {
    let cap = || prop::option::weighted(0.4, 0..1500_u64);
    let time = || prop::option::weighted(0.25, 0..200_u64);
    let branches = prop::collection::vec((cap(), prop::collection::vec(any_request(), 1..4)), 1..3);
    (prop::option::of(0..USERS), cap(), branches, time(), time()).prop_map(
        |(user, cap, branches, parks_for, cancelled_at)| TaskPlan { user, cap, branches, parks_for, cancelled_at },
    )
}

fn any_run() -> impl Strategy<Value = RunPlan> {
    let limits = (prop::option::of(1..4_usize), prop::option::of(600..6000_u64)).prop_map(
        |(max_in_flight, requests_per_minute)| Limits { max_in_flight, requests_per_minute, ..Limits::default() },
    );
    let new_caps = prop::collection::vec((0..200_u64, 0..20_000_u64), 0..3);
    let tasks = prop::collection::vec(any_task(), 1..10);
    (0..20_000_u64, new_caps, prop::option::of(0..300_u64), any::<bool>(), 1..6_usize, limits, tasks).prop_map(
        |(cap, new_caps, killed_at, keeps_running, concurrency, limits, tasks)| RunPlan {
            cap,
            new_caps,
            killed_at,
            keeps_running,
            concurrency,
            limits,
            tasks,
        },
    )
}

/// The most that the provider could charge to one budget, counted apart from the scheduler.
struct Account {
    cap: Cell<u64>,
    bill: Cell<u64>,
}

impl Account {
    fn new(cap: Option<u64>) -> Self {
        Self { cap: Cell::new(cap.unwrap_or(u64::MAX)), bill: Cell::new(0) }
    }
}

fn node(parent: Option<Arc<BudgetNode>>, cap: Option<u64>) -> Option<Arc<BudgetNode>> {
    match cap {
        Some(cap) => {
            Some(BudgetNode::for_branch(parent, Spend { usd: usd(cap), ..Spend::UNLIMITED }, Spend::default()))
        }
        None => parent,
    }
}

async fn request(
    rig: &Rig,
    entry: &TaskEntry,
    budget: Option<Arc<BudgetNode>>,
    accounts: &[&Account],
    plan: RequestPlan,
) {
    let demand = rig.demand(plan.input);
    let quote = Quote { usd_per_output_token: usd(1), max_output: MAX_OUTPUT, ..demand.quote };
    let reservation = match entry.admit(Demand { route: rig.routes[plan.model], budget, quote, ..demand }).await {
        Ok(reservation) => reservation,
        Err(NotAdmitted::Held(hold, _)) => {
            entry.wait_out(hold).await;
            return;
        }
        Err(_) => return,
    };
    let worst_case = plan.input + reservation.output_limit();
    assert_eq!(reservation.amount().usd, usd(worst_case));
    for account in accounts {
        account.bill.update(|bill| bill + worst_case);
        assert!(account.bill.get() <= account.cap.get());
    }

    sleep(Duration::from_millis(plan.millis)).await;
    let output = plan.output.min(reservation.output_limit());
    let (cost, bill) = match plan.failure {
        None => (plan.input + output, Bill::Known(dollars(plan.input + output))),
        Some((_, true)) => (worst_case, Bill::Unknown),
        Some((_, false)) => (0, Bill::Nothing),
    };
    for account in accounts {
        account.bill.update(|bill| bill - worst_case + cost);
    }
    let headers = HeaderLimits::default();
    let Some((class, _)) = plan.failure else {
        return reservation.settle_reply(bill, Some(Usage::new(0, output)), headers);
    };
    let judgement = reservation.settle_failure(bill, failure(class), headers, &mut DispatchHistory::default());
    if let Judgement::Held(hold) = judgement {
        entry.wait_out(hold).await;
    }
}

async fn task(rig: &Rig, plan: &TaskPlan, job: &Account, users: &[(Budget, &Account)]) {
    let user = plan.user.map(|user| &users[user]);
    let shared = user.map(|(budget, _)| Arc::clone(&budget.0));
    let entry = TaskEntry::new(&rig.admission, shared.clone());
    if entry.take_slot(new_task(500)).await.is_err() {
        return;
    }
    let budget = node(shared, plan.cap);
    let own = Account::new(plan.cap);
    let run_branch = async |(cap, requests): &(Option<u64>, Vec<RequestPlan>)| {
        let budget = node(budget.clone(), *cap);
        let branch = Account::new(*cap);
        let accounts: Vec<_> = [job, &own, &branch].into_iter().chain(user.map(|&(_, account)| account)).collect();
        for &plan in requests {
            request(rig, &entry, budget.clone(), &accounts, plan).await;
        }
    };
    join_all(plan.branches.iter().map(&run_branch)).await;
    if let Some(millis) = plan.parks_for {
        entry.free_slot();
        sleep(Duration::from_millis(millis)).await;
        if entry.take_slot(Arrival::Returning).await.is_ok() {
            run_branch(&plan.branches[0]).await;
        }
    }
    entry.end();
}

/// Runs on a scheduler that starts from what the accounts say is spent, as a store would tell it.
async fn run(plan: &RunPlan, job: &Account, users: &[Account]) {
    let RunPlan { cap, keeps_running, concurrency, limits, .. } = *plan;
    job.cap.set(cap);
    let mode = if keeps_running { Mode::Service } else { Mode::Job };
    let settings = Settings { budget: Some(usd(cap)), mode, concurrency, ..SETTINGS };
    let rig = Rig::after_restart(settings, limits, usd(job.bill.get()));
    let users: Vec<_> =
        users.iter().map(|user| (Budget::new(usd(user.cap.get()), usd(user.bill.get())), user)).collect();

    let until = |millis: Option<u64>| millis.map_or(OUTAGE_TIMEOUT * 100, Duration::from_millis);
    let tasks = plan.tasks.iter().map(async |plan| {
        let ended = timeout(until(plan.cancelled_at), task(&rig, plan, job, &users)).await;
        assert!(ended.is_ok() || plan.cancelled_at.is_some(), "a waiter hangs");
    });
    let changes = plan.new_caps.iter().map(async |&(at, cap)| {
        sleep(Duration::from_millis(at)).await;
        // What was admitted under the old cap may only now be sent.
        let snapshot = rig.admission.snapshot();
        job.cap.set(cap.max((snapshot.spent + snapshot.reserved).dollars().round() as u64));
        rig.admission.control(Control::Budget(usd(cap)));
    });
    let all = futures::future::join(join_all(tasks), join_all(changes));
    let _ = timeout(until(plan.killed_at) * 2, all).await;

    let snapshot = rig.admission.snapshot();
    assert_eq!((snapshot.spent, snapshot.reserved), (usd(job.bill.get()), Usd::ZERO));
    assert_eq!((snapshot.in_flight, snapshot.live, snapshot.held, snapshot.waiting.len()), (0, 0, 0, 0));
    for (budget, account) in &users {
        assert_eq!(budget.left(), usd(account.cap.get() - account.bill.get()));
    }
    rig.admission.stop(StopReason::Requested);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn no_interleaving_passes_a_cap_or_leaves_a_waiter(
        user_caps in prop::array::uniform2(0..8000_u64),
        runs in prop::collection::vec(any_run(), 1..4),
    ) {
        let tokio = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let job = Account::new(None);
        let users = user_caps.map(|cap| Account::new(Some(cap)));
        for plan in &runs {
            tokio.block_on(run(plan, &job, &users));
        }
    }
}
