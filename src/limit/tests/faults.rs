//! Retries, fallback, and whose fault a failure is.

use super::*;

const BAD_REQUEST: FailureClass = FailureClass::Rejected(Hint::Request);
const BAD_KEY: FailureClass = FailureClass::Rejected(Hint::Account);

fn blame(judgement: Judgement) -> Blame {
    match judgement {
        Judgement::Failed { blame, .. } => blame,
        other => panic!("{other:?}"),
    }
}

fn hold(judgement: Judgement) -> Hold {
    match judgement {
        Judgement::Held(hold) => hold,
        other => panic!("{other:?}"),
    }
}

fn gave_up() -> Release {
    Release::GiveUp("no".to_owned())
}

#[tokio::test(start_paused = true)]
async fn a_failure_is_the_requests_fault_only_if_a_later_one_gets_through() {
    let rig = Rig::plain();
    let [bad, good] = [(); 2].map(|()| rig.entry());
    let history = &mut DispatchHistory::default();
    assert_eq!(blame(fail(rig.admit(&bad).await, FailureClass::Failed, history)), Blame::Undecided);
    succeed(rig.admit(&good).await, 0);
    assert_eq!(blame(fail(rig.admit(&bad).await, FailureClass::Failed, history)), Blame::Request);
}

#[tokio::test(start_paused = true)]
async fn the_last_task_is_not_blamed_for_an_overloaded_model() {
    for (class, expected) in [(FailureClass::Failed, Blame::LoneTask), (FailureClass::Overloaded, Blame::Undecided)] {
        let rig = Rig::plain();
        let [last, other] = [(); 2].map(|()| rig.entry());
        let demand = rig.demand(0);
        sleep(Duration::from_secs(1)).await;
        succeed(rig.admit(&other).await, 0);
        assert_eq!(blame(fail_once(last.admit(demand).await.unwrap(), class)), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_request_is_not_blamed_for_an_overload_that_began_while_it_ran() {
    for (class, expected) in [(FailureClass::Failed, Blame::Request), (FailureClass::Overloaded, Blame::Undecided)] {
        let rig = Rig::plain();
        let [slow, other] = [(); 2].map(|()| rig.entry());
        let in_flight = rig.admit(&slow).await;
        succeed(rig.admit(&other).await, 0);
        sleep(Duration::from_secs(1)).await;
        assert_eq!(blame(fail_once(in_flight, class)), expected);
    }
}

#[test]
fn a_plan_gives_up_only_on_its_own_failures_and_falls_back_first() {
    let failed = |plan: &mut RetryPlan, position, blame| {
        plan.history(position).failures += 1;
        plan.after_failure(position, Judgement::Failed { blame, delay: Duration::ZERO }, 2)
    };
    let mut plan = RetryPlan::new(2, DispatchHistory::default());
    for _ in 0..3 {
        assert!(!plan.has_left(0));
        assert!(matches!(failed(&mut plan, 0, Blame::Request), RetryDecision::Retry { .. }));
    }
    assert!(plan.has_left(0));
    for _ in 0..50 {
        assert!(matches!(failed(&mut plan, 1, Blame::Outage), RetryDecision::Retry { .. }));
    }
    assert!(matches!(failed(&mut plan, 1, Blame::Undecided), RetryDecision::Retry { frees_slot: true, .. }));
    assert!(matches!(failed(&mut plan, 1, Blame::Request), RetryDecision::Retry { frees_slot: false, .. }));
    assert!(matches!(failed(&mut plan, 1, Blame::Request), RetryDecision::GiveUp(53)));
}

#[tokio::test(start_paused = true)]
async fn a_model_that_is_down_makes_way_for_a_fallback_until_a_probe_succeeds() {
    let rig = Rig::plain();
    let entry = rig.entry();
    for at in [0, 0, 0, 0, 0, 250, 750] {
        fail_once(rig.admit(&entry).await, FailureClass::Failed);
        assert_eq!(rig.millis(), at);
    }
    assert_eq!(rig.choose(2), Ok(vec![1]));
    succeed(rig.admit(&entry).await, 0);
    assert_eq!((rig.choose(2), rig.millis()), (Ok(vec![0]), 1750));
    assert!(rig.admit(&entry).now_or_never().is_some());
}

#[tokio::test(start_paused = true)]
async fn a_reply_from_before_an_outage_does_not_end_it() {
    let rig = Rig::plain();
    let entries = [(); 6].map(|()| rig.entry());
    let early = rig.admit(&entries[0]).await;
    for entry in &entries[1..] {
        fail_once(rig.admit(entry).await, FailureClass::Failed);
    }
    succeed(early, 0);
    assert!(is_pending(rig.admit(&entries[0])));
}

#[tokio::test(start_paused = true)]
async fn scattered_failures_among_slow_replies_are_no_outage() {
    let rig = Rig::plain();
    let entry = rig.entry();
    let mut in_flight: std::collections::VecDeque<_> = join_all((0..200).map(|_| rig.admit(&entry))).await.into();
    for request in 0..500 {
        let reservation = rig.admit(&entry).await;
        if request % 5 == 0 {
            fail_once(reservation, FailureClass::Failed);
        } else {
            in_flight.push_back(reservation);
            succeed(in_flight.pop_front().unwrap(), 0);
        }
    }
    assert_eq!(rig.millis(), 0);
}

#[tokio::test(start_paused = true)]
async fn an_outage_stops_the_job_at_its_timeout() {
    let rig = Rig::plain();
    let entry = rig.entry();
    let history = &mut DispatchHistory::default();
    while let Ok(reservation) = entry.admit(rig.demand(0)).await {
        assert!(blame(fail(reservation, FailureClass::Failed, history)) != Blame::Request && history.failures < 100);
    }
    assert!(matches!(rig.admission.stop_reason(), Some(StopReason::Outage { .. })));
    assert_eq!(rig.began.elapsed(), OUTAGE_TIMEOUT);
}

#[tokio::test(start_paused = true)]
async fn on_a_server_an_outage_holds_no_slot_and_fails_its_tasks_at_the_timeout() {
    let rig = Rig::new(Settings { mode: Mode::Service, concurrency: 1, ..SETTINGS }, Limits::default());
    let [doomed, other] = [(); 2].map(|()| rig.entry());
    doomed.take_slot(new_task(0)).await.unwrap();
    let keep_trying = async {
        loop {
            match doomed.admit(rig.demand(0)).await {
                Ok(reservation) => _ = fail_once(reservation, FailureClass::Failed),
                Err(NotAdmitted::Held(hold, _)) => match doomed.wait_out(hold).await {
                    Release::TryAgain => {}
                    release => return release,
                },
                Err(other) => panic!("{other:?}"),
            }
        }
    };
    let bystander = async {
        other.take_slot(new_task(0)).await.unwrap();
        other.end();
        rig.millis()
    };
    let (release, started_at) = tokio::join!(keep_trying, bystander);
    assert_eq!(release, Release::GiveUp("p/a has served no request for 10m".to_owned()), "it quotes no failure");
    assert!(rig.admission.stop_reason().is_none());
    assert_eq!((started_at, rig.began.elapsed()), (0, OUTAGE_TIMEOUT));
}

#[tokio::test(start_paused = true)]
async fn a_rejected_request_fails_once_another_succeeds_or_nothing_is_left_to_try() {
    let rig = Rig::plain();
    let [bad, good] = [(); 2].map(|()| rig.entry());
    let mut first = hold(fail_once(rig.admit(&bad).await, BAD_REQUEST));
    assert!(is_pending(&mut first));
    succeed(rig.admit(&good).await, 0);
    assert_eq!(first.now_or_never(), Some(Ok(gave_up())));

    let last = hold(fail_once(rig.admit(&bad).await, BAD_REQUEST));
    assert_eq!((last.await, rig.millis()), (Ok(gave_up()), 250));
}

#[tokio::test(start_paused = true)]
async fn rejections_in_a_row_stop_the_job_and_fail_no_task() {
    let either = FailureClass::Rejected(Hint::Either);
    for (class, has_worked, needed) in [
        (BAD_KEY, false, 3),
        (BAD_KEY, true, 20),
        (either, false, 20),
        (BAD_REQUEST, false, 20),
        (BAD_REQUEST, true, 1000),
    ] {
        let rig = Rig::plain();
        let entry = rig.entry();
        if has_worked {
            succeed(rig.admit(&entry).await, 0);
        }
        let mut holds = Vec::new();
        while let Ok(reservation) = entry.admit(rig.demand(0)).await {
            holds.push(hold(fail_once(reservation, class)));
        }
        assert_eq!(join_all(holds).await, vec![Ok(Release::TryAgain); needed]);
        assert_eq!(rig.choose(2), Ok(vec![1]));
        assert!(matches!(rig.choose(1), Err(StopReason::Provider { .. })));
    }
}

#[tokio::test(start_paused = true)]
async fn each_run_gets_further_into_bad_rows_at_the_start_of_a_job() {
    let rig = Rig::plain();
    let entry = rig.entry();
    let mut sent = 0;
    let mut holds = Vec::new();
    while let Ok(reservation) = entry.admit(rig.demand(0)).await {
        holds.push(fail(reservation, BAD_REQUEST, &mut DispatchHistory::new(false, sent < 20)));
        sent += 1;
    }
    assert_eq!(sent, 60);
}

#[tokio::test(start_paused = true)]
async fn a_refusal_that_names_the_account_is_the_rows_fault_if_others_get_through() {
    let rig = Rig::plain();
    let [bad, good] = [(); 2].map(|()| rig.entry());
    let history = &mut DispatchHistory::default();
    let sent_before = rig.admit(&good).await;
    let mut held = hold(fail(rig.admit(&bad).await, BAD_KEY, history));
    succeed(sent_before, 0);
    assert!(is_pending(&mut held), "the key may have been revoked in between");
    succeed(rig.admit(&good).await, 0);
    assert_eq!(held.await, Ok(Release::TryAgain));
    assert!(matches!(fail(rig.admit(&bad).await, BAD_KEY, history), Judgement::BadRequest));
}

#[tokio::test(start_paused = true)]
async fn a_lone_request_with_a_refused_key_stops_the_job() {
    let rig = Rig::plain();
    let entry = rig.entry();
    assert_eq!(hold(fail_once(rig.admit(&entry).await, BAD_KEY)).await, Ok(Release::TryAgain));
    assert!(rig.choose(1).is_err());
}

#[tokio::test(start_paused = true)]
async fn requests_that_wait_are_not_sent_once_the_job_is_known_to_be_at_fault() {
    let rig = Rig::new(SETTINGS, Limits { max_in_flight: Some(4), ..Limits::default() });
    let entry = rig.entry();
    let requests = (0..100).map(async |_| {
        let reservation = entry.admit(rig.demand(0)).await.ok()?;
        sleep(Duration::from_millis(10)).await;
        Some(fail_once(reservation, BAD_REQUEST))
    });
    assert_eq!(join_all(requests).await.iter().flatten().count(), 20);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_fails_slowly_at_a_model_and_its_fallback_meets_the_outage_timeout() {
    let rig = Rig::plain();
    let entry = rig.entry();
    let mut histories = [DispatchHistory::default(); 2];
    for model in [0, 1].into_iter().cycle() {
        assert!(rig.began.elapsed() < 2 * OUTAGE_TIMEOUT, "it is tried for ever");
        let history = &mut histories[model];
        let demand =
            Demand { route: rig.routes[model], has_other_models: true, failures: history.failures, ..rig.demand(0) };
        match entry.admit(demand).await {
            Ok(reservation) => {
                sleep(Duration::from_secs(30)).await;
                fail(reservation, FailureClass::Failed, history);
            }
            Err(NotAdmitted::Held(hold, _)) => {
                assert!(matches!(entry.wait_out(hold).await, Release::Stopped(StopReason::Outage { .. })));
                return assert!(rig.began.elapsed() >= OUTAGE_TIMEOUT);
            }
            Err(other) => panic!("{other:?}"),
        }
    }
}
