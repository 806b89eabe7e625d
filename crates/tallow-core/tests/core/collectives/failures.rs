//! Ranks that disagree, fail or end.

use tallow::{DType, Error, ErrorKind, Tensor, compile};

use crate::support::ranks::{SHARED_MEMORY, as_rank, launch, mpirun, on_ranks};

#[track_caller]
fn assert_fails(result: &Tensor, cause: &str) {
    let error = result.eval().unwrap_err();
    assert!(error.message().contains(cause), "{error}");
}

#[test]
fn ranks_that_disagree_are_told_how_and_stay_in_step() {
    on_ranks(&[3], |world| {
        let (is_odd, ones) = (world.rank() == 1, |shape: &[usize]| Tensor::ones(shape, DType::F32));
        let other = if world.rank() == 2 { "rank 1 is at" } else { "rank 0 is at" };
        let sum = world.all_sum(&ones(if is_odd { &[3, 2] } else { &[2, 3] }));
        assert_eq!(sum.eval().unwrap_err().kind(), ErrorKind::Distributed);
        for cause in ["all_sum: the ranks disagree on the shape", other, "f32[3, 2]", "f32[2, 3]"] {
            assert_fails(&sum, cause);
        }
        assert_fails(&world.all_sum(&ones(&[if is_odd { 1 << 20 } else { 1 }])), "f32[1048576]");
        let x = ones(&[2]);
        assert_fails(
            &world.all_gather(&x.cast(if is_odd { DType::I32 } else { DType::F32 }), 0),
            "the dtype",
        );
        assert_fails(&if is_odd { world.all_max(&x) } else { world.all_sum(&x) }, "the operation");
        assert_fails(&world.broadcast(&x, usize::from(is_odd)), "broadcast from 1");
        let compiled = compile(|x: Tensor| world.all_sum(&x)).call(ones(&[world.rank()]));
        assert!(compiled.unwrap_err().message().contains("disagree on the shape"));
        match world.rank() {
            0 => world.send(&x, 1).eval().unwrap(),
            1 => {
                assert_fails(&world.recv_like(&ones(&[3]), 0), "the shape");
                assert_fails(&world.recv_like(&x, 2), "the operation");
            }
            _ => {}
        }
        assert_eq!(world.all_sum(&x).to_vec(), Ok(vec![3.0f32; 2]));
    });
}

#[test]
fn an_error_on_one_rank_reaches_the_others() {
    on_ranks(&[3], |world| {
        let (is_odd, x) = (world.rank() == 1, Tensor::ones([2], DType::F32));
        let at_the_call = x.reshape([if is_odd { 3 } else { 2 }]);
        let when_run = x.take(&Tensor::new([0, if is_odd { 7 } else { 1 }]), 0);
        for (input, cause) in [(at_the_call, "reshape: "), (when_run, "take: ")] {
            let blame = if is_odd { cause.to_owned() } else { format!("rank 1 failed: {cause}") };
            assert_fails(&world.all_sum(&input), &blame);
        }
        let too_large = Tensor::ones([if is_odd { 1u64 << 55 } else { 2 }], DType::F32);
        assert_fails(&world.all_sum(&too_large), "can't allocate");

        let work = || match is_odd {
            true => Err(Error::new(ErrorKind::Io, "the disk is full")),
            false => tallow::eval(&[world.all_sum(&x), world.all_max(&x)]),
        };
        assert!(world.agree(work()).unwrap_err().message().ends_with("the disk is full"));
        assert_eq!(world.agree(Ok(7)), Ok(7));
        assert_eq!(world.all_sum(&x).to_vec(), Ok(vec![3.0f32; 2]));
    });
}

#[test]
fn ranks_that_wait_for_each_other_get_an_error_but_slow_ones_do_not() {
    on_ranks(&[3], |world| {
        let (rank, x) = (world.rank(), Tensor::ones([2], DType::F32));
        let assert_deadlock = |outcome, cause| {
            let error = world.agree::<()>(outcome).unwrap_err();
            assert!(error.message().ends_with(cause), "{error}");
        };
        let pair = "the ranks are deadlocked: rank 1 waits for rank 2, which waits for rank 1";
        assert_deadlock(if rank == 0 { Ok(()) } else { world.recv_like(&x, 3 - rank).eval() }, pair);
        let ring = "rank 0 waits for rank 1, which waits for rank 2, which waits for rank 0";
        assert_deadlock(world.recv_like(&x, (rank + 1) % 3).eval(), ring);

        // The slow rank hears that the others wait for it only after it has answered, when it waits for them.
        let (next, previous) = ((rank + 1) % 3, (rank + 2) % 3);
        if rank == 2 {
            std::thread::sleep(std::time::Duration::from_millis(400));
            world.send(&x, previous).eval().unwrap();
            world.recv_like(&x, next).eval().unwrap();
        } else {
            world.send(&world.recv_like(&x, next), previous).eval().unwrap();
        }
        assert_eq!(world.all_sum(&x).to_vec(), Ok(vec![3.0f32; 2]));
    });
}

#[test]
fn a_rank_that_panics_ends_the_job() {
    if let Some(world) = as_rank() {
        assert!(world.rank() != 1, "rank 1 gives up");
        return world.all_sum(&Tensor::ones([1 << 20], DType::F32)).eval().unwrap();
    }
    let (passed, printed) = launch(mpirun(3, SHARED_MEMORY));
    assert!(!passed && printed.contains("rank 1 gives up"), "{printed}");
    assert!(printed.contains("all_sum: rank 1 has ended"), "{printed}");
}
