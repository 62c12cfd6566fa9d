//! Several members that serve one model.

use super::*;

fn pool(last_member: Option<usize>) -> RetryPlan {
    RetryPlan::new(2, DispatchHistory::default()).with_pool(2, last_member)
}

fn demands(rig: &Rig) -> Vec<Demand> {
    rig.routes.iter().map(|&route| Demand { route, has_other_models: true, ..rig.demand(0) }).collect()
}

#[tokio::test(start_paused = true)]
async fn members_with_unequal_rates_are_both_kept_busy() {
    let mut scheduler = Scheduler::new(SETTINGS);
    let routes = [("east", 600), ("west", 1800)].map(|(name, rate)| {
        let limits = Limits { requests_per_minute: Some(rate), ..Limits::default() };
        scheduler.add_route((&name.into(), limits), (&name.into(), Limits::default()))
    });
    let tool = scheduler.add_tool(String::new());
    let rig = Rig { admission: Admission::start(scheduler), routes, tool, began: Instant::now() };
    let entry = rig.entry();
    let requests = (0..400).map(async |_| entry.admit_any(demands(&rig)).await.unwrap().route());
    let to_east = join_all(requests).await.iter().filter(|&&route| route == routes[0]).count();
    assert!((99..=101).contains(&to_east) && rig.millis() <= 10_000, "{to_east} in {} ms", rig.millis());
    assert!(rig.admission.snapshot().waiting.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_task_stays_with_its_member_until_that_is_down() {
    let rig = Rig::plain();
    let entry = rig.entry();
    let _busy = rig.admit(&entry).await;
    assert_eq!(rig.admission.choose(&rig.routes, &pool(None)), Ok(vec![1, 0]));
    assert_eq!(rig.admission.choose(&rig.routes, &pool(Some(0))), Ok(vec![0]));
    for _ in 0..5 {
        fail_once(rig.admit(&entry).await, FailureClass::Failed);
    }
    assert_eq!(rig.admission.choose(&rig.routes, &pool(Some(0))), Ok(vec![1]));
}

#[test]
fn any_member_can_stand_in_for_another_once() {
    let mut plan = pool(None);
    assert!(plan.has_fallback_after(1));
    plan.after_failure(1, Judgement::UseFallback, 2);
    assert!(!plan.has_fallback_after(0) && !plan.has_fallback_after(1));
}
