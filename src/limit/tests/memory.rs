//! The bound on the bytes of live tasks and of their requests.

use super::*;

const MIB: u64 = 1 << 20;

/// Tasks have ten mebibytes, and so have requests.
fn rig() -> Rig {
    Rig::new(Settings { memory: 20 * MIB, ..SETTINGS }, Limits::default())
}

fn task_of(memory: u64) -> Arrival {
    Arrival::New(TaskNeeds { memory, ..TaskNeeds::default() })
}

#[tokio::test(start_paused = true)]
async fn a_large_task_waits_for_memory_until_another_parks() {
    let rig = rig();
    let [first, second] = [(); 2].map(|()| rig.entry());
    first.take_slot(task_of(6 * MIB)).await.unwrap();
    let mut waiting = second.take_slot(task_of(6 * MIB));
    first.free_slot_but_not_memory();
    assert!(is_pending(&mut waiting));
    assert_eq!(rig.admission.snapshot().waiting, [(Wait::Memory, 1)].into());

    first.free_slot();
    assert_eq!(waiting.now_or_never(), Some(Ok(())));
}

#[tokio::test(start_paused = true)]
async fn a_task_beyond_the_whole_limit_runs_beside_small_ones() {
    let rig = rig();
    let [huge, small] = [(); 2].map(|()| rig.entry());
    assert_eq!(huge.take_slot(task_of(500 * MIB)).now_or_never(), Some(Ok(())));
    assert_eq!(small.take_slot(task_of(1000)).now_or_never(), Some(Ok(())));
}

#[tokio::test(start_paused = true)]
async fn a_task_that_has_grown_keeps_large_ones_from_starting() {
    let rig = rig();
    let [grown, new] = [(); 2].map(|()| rig.entry());
    grown.take_slot(task_of(0)).await.unwrap();
    let demand = Demand { footprint: Footprint { task: 9 * MIB, request: 0 }, ..rig.demand(0) };
    succeed(grown.admit(demand).await.unwrap(), 0);
    let mut waiting = new.take_slot(task_of(2 * MIB));
    assert!(is_pending(&mut waiting));
    grown.end();
    assert_eq!(waiting.now_or_never(), Some(Ok(())));
}

#[tokio::test(start_paused = true)]
async fn a_request_with_attachments_waits_until_another_has_ended_or_joined_its_batch() {
    let rig = rig();
    let entry = rig.entry();
    let scan = || entry.admit(Demand { footprint: Footprint { task: 0, request: 6 * MIB }, ..rig.demand(0) });
    let first = scan().await.unwrap();
    let (mut second, mut third) = (pin!(scan()), pin!(scan()));
    assert!(is_pending(second.as_mut()) && is_pending(third.as_mut()));
    succeed(first, 0);
    let mut second = second.now_or_never().unwrap().unwrap();
    assert!(is_pending(third.as_mut()));
    second.release_memory();
    assert!(third.now_or_never().is_some());
}
