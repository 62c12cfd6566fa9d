//! A tool that is down.

use super::*;

fn call_fails(rig: &Rig, entry: &TaskEntry) -> Blame {
    let dispatch = entry.begin_call(&rig.tool);
    entry.call_failed(&rig.tool, failure(FailureClass::Failed), dispatch, &mut DispatchHistory::default())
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
    let mut retry = failed.hold_call(&rig.tool, 1, false).unwrap();
    let probe = fresh.hold_call(&rig.tool, 0, false).unwrap();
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
    while entry.wait_out(entry.hold_call(&rig.tool, 1, false).unwrap()).await == Release::TryAgain {
        assert_eq!(call_fails(&rig, &entry), Blame::Outage);
        probes += 1;
    }
    assert!(
        matches!(rig.admission.stop_reason(), Some(StopReason::Outage { subject: model, .. }) if model == "the tool")
    );
    assert!(rig.began.elapsed() == OUTAGE_TIMEOUT && (60..70).contains(&probes), "{probes}");
}

#[tokio::test(start_paused = true)]
async fn one_call_that_cannot_be_sent_is_an_outage() {
    let rig = Rig::plain();
    let entry = rig.entry();
    let unreachable = failure(FailureClass::Unreachable);
    let blame = entry.call_failed(&rig.tool, unreachable, entry.begin_call(&rig.tool), &mut DispatchHistory::default());
    assert_eq!((blame, entry.hold_call(&rig.tool, 1, false).is_some()), (Blame::Outage, true));
}

fn suspect(symptom: Symptom, dispatch: Dispatch) -> Suspect<'static> {
    Suspect { symptom, dispatch, message: "no", was_held_before: false, needs_evidence: false, is_busy: false }
}

async fn verdict(rig: &Rig, symptom: Symptom) -> Result<Verdict, StopReason> {
    let entry = rig.entry();
    entry.await_verdict(&rig.tool, suspect(symptom, entry.begin_call(&rig.tool))).await
}

async fn evidence_for(rig: &Rig, dispatch: Dispatch) -> Verdict {
    let suspect = Suspect { needs_evidence: true, is_busy: true, ..suspect(Symptom::Transient, dispatch) };
    rig.entry().await_verdict(&rig.tool, suspect).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn failed_calls_are_an_outage_unless_an_answered_one_was_sent_after_each() {
    for (answered, expected) in [(0, Verdict::Outage), (1, Verdict::Outage), (2, Verdict::OthersServed)] {
        let rig = Rig::plain();
        let entry = rig.entry();
        let mut failed: Vec<_> = (0..3).map(|_| entry.begin_call(&rig.tool)).collect();
        let answered = failed.remove(answered);
        let mut verdicts = pin!(join_all(failed.into_iter().map(|dispatch| evidence_for(&rig, dispatch))));
        assert!(is_pending(&mut verdicts));
        entry.call_answered(&rig.tool, answered);
        assert_eq!(verdicts.await, [expected.clone(), expected]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_lone_failure_keeps_no_task_back_while_others_are_live() {
    let rig = Rig::plain();
    let live = rig.entry();
    live.take_slot(user_of_tool(&rig)).await.unwrap();
    assert_eq!(evidence_for(&rig, live.begin_call(&rig.tool)).await, Verdict::Unexplained);
    assert!(live.hold_call(&rig.tool, 1, true).is_none());
}

#[tokio::test(start_paused = true)]
async fn a_429_concerns_one_task_until_another_gets_one_with_no_answer_between() {
    let rig = Rig::plain();
    let [first, second] = [(); 2].map(|()| rig.entry());
    let refuse = |entry: &TaskEntry| {
        entry.call_throttled(&rig.tool, failure(FailureClass::RateLimited), entry.begin_call(&rig.tool))
    };
    let (one, several) = (Refused::OneTask, Refused::SeveralTasks);
    assert_eq!([&first, &first, &second, &first].map(refuse), [one, one, several, several]);
    second.call_answered(&rig.tool, second.begin_call(&rig.tool));
    assert_eq!(refuse(&first), one);
}

#[tokio::test(start_paused = true)]
async fn a_slow_success_is_awaited_before_denials_are_blamed_on_the_key() {
    let rig = Rig::plain();
    let mut verdicts = pin!(join_all((0..25).map(|_| verdict(&rig, Symptom::Forbidden))));
    let running = rig.tool.record.count_running();
    assert!(is_pending(&mut verdicts));
    let entry = rig.entry();
    assert!(entry.hold_call(&rig.tool, 0, false).is_some());

    let dispatch = entry.begin_call(&rig.tool);
    sleep(Duration::from_secs(20)).await;
    rig.tool.record.note_success(dispatch);
    entry.call_answered(&rig.tool, dispatch);
    drop(running);
    assert!(verdicts.await.iter().all(|verdict| *verdict == Ok(Verdict::OthersServed)));
}

#[tokio::test(start_paused = true)]
async fn without_other_calls_the_symptom_decides() {
    for (symptom, expected) in [
        (Symptom::Transient, Some(Verdict::Unexplained)),
        (Symptom::Forbidden, Some(Verdict::Unexplained)),
        (Symptom::NoConnection, Some(Verdict::Outage)),
        (Symptom::Unauthorized, None),
    ] {
        assert_eq!(verdict(&Rig::plain(), symptom).await.ok(), expected, "{symptom:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_fails_tasks_that_are_denied_one_after_another() {
    let rig = Rig::new(Settings { mode: Mode::Service, ..SETTINGS }, Limits::default());
    assert_eq!(verdict(&rig, Symptom::Forbidden).await, Ok(Verdict::Unexplained));
    assert!(matches!(verdict(&rig, Symptom::Forbidden).await, Ok(Verdict::Denied(_))));
}

#[tokio::test(start_paused = true)]
async fn a_call_that_overtook_the_start_of_an_outage_does_not_clear_the_tool() {
    let rig = Rig::plain();
    let entries = [(); 3].map(|()| rig.entry());
    let [first, second, overtaking] = [0, 1, 2].map(|task| entries[task].begin_call(&rig.tool));
    entries[2].call_answered(&rig.tool, overtaking);
    let verdicts = join_all([first, second].map(|dispatch| evidence_for(&rig, dispatch))).await;
    assert_eq!(verdicts, [Verdict::Outage, Verdict::Outage]);
}
