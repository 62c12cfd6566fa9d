//! Rates and places in flight, declared or learned.

use super::*;

#[tokio::test(start_paused = true)]
async fn a_providers_rate_paces_all_its_models_evenly() {
    let rig = Rig::new(SETTINGS, Limits { requests_per_minute: Some(600), ..Limits::default() });
    let entry = rig.entry();
    let requests = [0, 1, 0, 1].map(async |model| {
        let reservation = entry.admit(Demand { route: rig.routes[model], ..rig.demand(0) }).await.unwrap();
        (rig.millis(), reservation.waited_for())
    });
    let paced = Some(Wait::RequestRate);
    assert_eq!(join_all(requests).await, [(0, None), (100, paced), (200, paced), (300, paced)]);
}

#[tokio::test(start_paused = true)]
async fn a_rate_in_the_headers_is_adopted_unless_one_is_declared() {
    for (declared, third_at) in [(None, 1000), (Some(600), 200)] {
        let rig = Rig::new(SETTINGS, Limits { requests_per_minute: declared, ..Limits::default() });
        let entry = rig.entry();
        for _ in 0..3 {
            let headers = HeaderLimits { requests: Some(60), ..HeaderLimits::default() };
            rig.admit(&entry).await.settle_reply(Bill::Nothing, None, headers);
        }
        assert_eq!(rig.millis(), third_at);
    }
}

#[tokio::test(start_paused = true)]
async fn an_estimate_of_tokens_is_settled_by_the_count() {
    for (counted, next_at) in [(None, 2000), (Some(Usage::new(400, 100)), 500), (Some(Usage::new(4000, 1000)), 5000)] {
        let rig = Rig::new(SETTINGS, Limits { tokens_per_minute: Some(60_000), ..Limits::default() });
        let entry = rig.entry();
        rig.admit(&entry).await.settle_reply(Bill::Nothing, counted, HeaderLimits::default());
        assert_eq!((rig.admit(&entry).await.waited_for(), rig.millis()), (Some(Wait::TokenRate), next_at));
    }
}

#[tokio::test(start_paused = true)]
async fn input_that_has_been_coming_from_the_cache_is_not_reserved_against_the_input_limit() {
    for (cache_read_tokens, millis) in [(0, 9000..=10_000), (900, 900..=1200)] {
        let rig = Rig::new(SETTINGS, Limits::default());
        let entry = rig.entry();
        let headers = HeaderLimits { input_tokens: Some(60_000), ..HeaderLimits::default() };
        for _ in 0..30 {
            let usage = Usage { cache_read_tokens, ..Usage::new(1000, 10) };
            rig.admit(&entry).await.settle_reply(Bill::Nothing, Some(usage), headers);
        }
        let before = rig.millis();
        // None of these is settled, so the estimate alone paces them.
        let _in_flight = join_all([(); 10].map(|()| rig.admit(&entry))).await;
        assert!(millis.contains(&(rig.millis() - before)), "{} ms", rig.millis() - before);
    }
}

#[tokio::test(start_paused = true)]
async fn a_freed_place_goes_to_the_older_task() {
    let rig = Rig::new(SETTINGS, Limits { max_in_flight: Some(1), ..Limits::default() });
    let [holder, older, newer] = [(); 3].map(|()| rig.entry());
    let held = rig.admit(&holder).await;
    let mut newer = pin!(rig.admit(&newer));
    let mut older = pin!(rig.admit(&older));
    assert!(is_pending(newer.as_mut()) && is_pending(older.as_mut()));
    assert_eq!(rig.admission.snapshot().waiting, [(Wait::InFlight, 2)].into());

    drop(held);
    let held = older.now_or_never().unwrap();
    assert!(is_pending(newer.as_mut()));
    drop(held);
    assert!(newer.now_or_never().is_some());
}

#[tokio::test(start_paused = true)]
async fn a_freed_slot_goes_to_a_started_task_before_an_older_new_one() {
    let rig = Rig::new(Settings { concurrency: 1, ..SETTINGS }, Limits::default());
    let [holder, new, started] = [(); 3].map(|()| rig.entry());
    holder.take_slot(new_task(0)).await.unwrap();
    let mut new = new.take_slot(new_task(0));
    let returned = started.take_slot(Arrival::Returning);
    holder.end();
    assert!(returned.now_or_never().is_some() && is_pending(&mut new));
    rig.admission.control(Control::Concurrency(2.try_into().unwrap()));
    assert!(new.now_or_never().is_some());
}

#[tokio::test(start_paused = true)]
async fn retry_after_holds_every_task_and_lets_them_go_one_by_one() {
    let rig = Rig::plain();
    let entries = [(); 3].map(|()| rig.entry());
    let refusal = Failure { retry_after: Some(Duration::from_secs(3)), ..failure(FailureClass::RateLimited) };
    let mut history = DispatchHistory::default();
    rig.admit(&entries[0]).await.settle_failure(Bill::Nothing, refusal, HeaderLimits::default(), &mut history);
    assert_eq!(history.failures, 0);
    let times = entries.iter().map(|entry| rig.admit(entry).map(|_| rig.millis()));
    assert_eq!(join_all(times).await, [3000, 3200, 3400]);
}

#[tokio::test(start_paused = true)]
async fn stray_429s_delay_only_their_own_request_and_a_burst_delays_all() {
    let rig = Rig::plain();
    let entry = rig.entry();
    for request in 1..=1000 {
        let reservation = rig.admit(&entry).await;
        if request % 50 == 0 {
            let judgement = fail_once(reservation, FailureClass::RateLimited);
            assert!(matches!(judgement, Judgement::Wait(delay) if !delay.is_zero()));
        } else {
            succeed(reservation, 0);
        }
    }
    assert_eq!(rig.millis(), 0);
    for _ in 0..6 {
        fail_once(rig.admit(&entry).await, FailureClass::RateLimited);
    }
    assert!(rig.millis() > 0);
}

#[tokio::test(start_paused = true)]
async fn a_timeout_in_a_servers_queue_lowers_the_number_in_flight_to_what_it_serves() {
    let rig = Rig::plain();
    let entry = rig.entry();
    let mut sent = join_all((0..100).map(|_| rig.admit(&entry))).await.into_iter();
    for reservation in sent.by_ref().take(20) {
        sleep(Duration::from_secs(30)).await;
        succeed(reservation, 0);
    }
    for reservation in sent {
        fail_once(reservation, FailureClass::TimedOut);
    }
    succeed(rig.admit(&entry).await, 0);
    let mut retries = pin!(join_all((0..80).map(|_| rig.admit(&entry))));
    assert!(is_pending(retries.as_mut()));
    sleep(Duration::from_secs(300)).await;
    assert_eq!(rig.admission.snapshot().in_flight, 11);
}

#[tokio::test(start_paused = true)]
async fn a_pause_holds_requests_and_new_tasks_until_it_ends() {
    let rig = Rig::plain();
    let [started, new] = [(); 2].map(|()| rig.entry());
    rig.admission.control(Control::Pause);
    let mut both = pin!(futures::future::join(rig.admit(&started), new.take_slot(new_task(0))));
    assert!(is_pending(both.as_mut()));
    assert_eq!(rig.admission.snapshot().waiting, [(Wait::Paused, 2)].into());
    rig.admission.control(Control::Resume);
    assert!(both.now_or_never().is_some());
}

#[tokio::test(start_paused = true)]
async fn a_start_is_slow_but_not_for_long_if_thousands_wait() {
    for (requests, at_250_ms, last_at) in [(64, 16, 750), (1000, 16, 1250), (10_000, 128, 750)] {
        let rig = Rig::new(SETTINGS, Limits { slow_start: true, ..Limits::default() });
        let entry = rig.entry();
        let sent = join_all((0..requests).map(async |_| (rig.admit(&entry).await, rig.millis()))).await;
        let sent_by = |millis| sent.iter().filter(|(_, at)| *at <= millis).count();
        assert_eq!((sent_by(0), sent_by(250)), (8, at_250_ms));
        assert_eq!(sent.iter().map(|(_, at)| *at).max(), Some(last_at));
    }
}

#[tokio::test(start_paused = true)]
async fn a_lack_of_capacity_delays_its_own_request_and_no_other() {
    let rig = Rig::plain();
    let entry = rig.entry();
    for number in 0..300 {
        let reservation = rig.admit(&entry).await;
        if number % 3 > 0 {
            succeed(reservation, 0);
            continue;
        }
        let judgement = fail_once(reservation, FailureClass::NoCapacity);
        assert!(matches!(judgement, Judgement::Wait(wait) if !wait.is_zero()), "{judgement:?}");
    }
    assert_eq!(rig.millis(), 0);
}
