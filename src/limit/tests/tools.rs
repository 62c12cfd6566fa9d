//! A tool that is down.

use super::*;

fn call_fails(rig: &Rig, entry: &TaskEntry) -> Blame {
    let attempt = entry.begin_call(&rig.tool);
    entry.call_failed(&rig.tool, failure(FailureClass::Failed), attempt, &mut AttemptHistory::default())
}

fn take_down(rig: &Rig) {
    let blames: Vec<_> = (0..10).map(|_| call_fails(rig, &rig.entry())).collect();
    assert_eq!(blames.iter().position(|&blame| blame == Blame::Outage), Some(9));
}

fn user_of_tool(rig: &Rig) -> Arrival {
    Arrival::New(TaskNeeds { tools: [rig.tool.id].into(), ..TaskNeeds::default() })
}

#[tokio::test(start_paused = true)]
async fn one_task_cannot_take_a_tool_down_and_an_answer_ends_a_streak() {
    let rig = Rig::plain();
    let entry = rig.entry();
    assert!((0..100).all(|_| call_fails(&rig, &entry) != Blame::Outage));
    entry.call_answered(&rig.tool, entry.begin_call(&rig.tool));
    take_down(&rig);
}

#[tokio::test(start_paused = true)]
async fn calls_and_new_tasks_wait_until_a_probe_is_answered() {
    let rig = Rig::plain();
    take_down(&rig);
    let [failed, fresh, new, unrelated] = [(); 4].map(|()| rig.entry());
    let mut retry = failed.hold_call(&rig.tool, 1).unwrap();
    let probe = fresh.hold_call(&rig.tool, 0).unwrap();
    let mut started = new.take_slot(user_of_tool(&rig));
    assert!(is_pending(&mut started));
    assert_eq!(unrelated.take_slot(new_task(0)).now_or_never(), Some(Ok(())));

    assert_eq!((probe.await, rig.millis()), (Ok(Release::TryAgain), 250));
    assert!(is_pending(&mut retry));
    fresh.call_answered(&rig.tool, fresh.begin_call(&rig.tool));
    assert_eq!(retry.now_or_never(), Some(Ok(Release::TryAgain)));
    assert_eq!(started.now_or_never(), Some(Ok(())));
}

#[tokio::test(start_paused = true)]
async fn a_tool_that_stays_down_stops_the_job() {
    let rig = Rig::plain();
    take_down(&rig);
    let entry = rig.entry();
    let mut probes = 0;
    while entry.wait_out(entry.hold_call(&rig.tool, 1).unwrap()).await == Release::TryAgain {
        assert_eq!(call_fails(&rig, &entry), Blame::Outage);
        probes += 1;
    }
    assert!(matches!(rig.admission.stop_reason(), Some(StopReason::Outage { model, .. }) if model == "the tool"));
    assert!(rig.began.elapsed() == OUTAGE_TIMEOUT && (60..70).contains(&probes), "{probes}");
}
