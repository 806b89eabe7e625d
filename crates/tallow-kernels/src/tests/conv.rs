use super::{Random, assert_close, check_kernel, on_each_isa};
use crate::conv::{Conv, Filter, Layer, forward_layers};
use crate::gemm::Epilogue;
use crate::map::Unary;
use crate::pooling::{Pooling, Real};
use crate::window::Slide;

fn random_slide(random: &mut Random, input: usize) -> Slide {
    let (kernel, stride, dilation) =
        (random.pick(&[1, 2, 3, 3]), random.pick(&[1, 1, 2, 3]), random.pick(&[1, 1, 2]));
    let padding = random.below(3);
    let output = (input + 2 * padding).saturating_sub((kernel - 1) * dilation + 1) / stride + 1;
    Slide { input, kernel, output, stride, dilation, padding: padding as isize }
}

/// Every tap that is on the input, as its output pixel, its number and its input pixel.
fn taps(batch: usize, slides: [Slide; 3]) -> Vec<[usize; 3]> {
    slides.iter().fold((0..batch).map(|image| [image, 0, image]).collect(), |outer, slide| {
        let mut all = Vec::new();
        for [output, number, input] in outer {
            for (at, tap) in (0..slide.output).flat_map(|at| (0..slide.kernel).map(move |tap| (at, tap))) {
                let position = (at * slide.stride + tap * slide.dilation) as isize - slide.padding;
                if (0..slide.input as isize).contains(&position) {
                    all.push([
                        output * slide.output + at,
                        number * slide.kernel + tap,
                        input * slide.input + position as usize,
                    ]);
                }
            }
        }
        all
    })
}

fn widened(values: &[f32]) -> Vec<f64> {
    values.iter().map(|&value| value.into()).collect()
}

fn check(random: &mut Random, conv: Conv) {
    let Conv { batch, groups, depth, width, slides } = conv;
    let volume = |size: fn(Slide) -> usize| slides.map(size).iter().product::<usize>();
    let (inputs, outputs, kernel) = (groups * depth, groups * width, volume(|slide| slide.kernel));
    let lens = [
        batch * volume(|s| s.input) * inputs,
        outputs * kernel * depth,
        batch * volume(|s| s.output) * outputs,
    ];
    let [x, weight, y] = lens.map(|len| random.floats(len));
    let [mut of_x, mut of_weight, mut of_y] = lens.map(|len| vec![0.0; len]);
    for [output, tap, input] in taps(batch, slides) {
        for (channel, within) in
            (0..outputs).flat_map(|channel| (0..depth).map(move |within| (channel, within)))
        {
            let (i, k) = (
                input * inputs + channel / width * depth + within,
                (channel * kernel + tap) * depth + within,
            );
            let o = output * outputs + channel;
            of_y[o] += f64::from(x[i]) * f64::from(weight[k]);
            of_x[i] += f64::from(y[o]) * f64::from(weight[k]);
            of_weight[(tap * depth + within) * outputs + channel] += f64::from(x[i]) * f64::from(y[o]);
        }
    }
    let (case, bias) = (format!("{conv:?}"), random.floats(inputs.max(outputs)));
    let finished = |sums: &[f64], channels: usize, residual: &[f32]| -> Vec<f64> {
        let element = |i: usize| (sums[i] + f64::from(bias[i % channels])).max(0.0) + f64::from(residual[i]);
        (0..sums.len()).map(element).collect()
    };
    let epilogue = |channels, residual| {
        [Epilogue::Bias(&bias[..channels]), Epilogue::Activation(Unary::Relu), Epilogue::Residual(residual)]
    };
    check_kernel(&finished(&of_y, outputs, &y), &case, |out| {
        conv.forward(&x, &weight, &epilogue(outputs, &y), out)
    });
    check_kernel(&finished(&of_x, inputs, &x), &case, |out| {
        conv.transposed(&y, &weight, &epilogue(inputs, &x), out)
    });
    check_kernel(&of_weight, &case, |out| conv.weight_gradient(&x, &y, out));
}

#[test]
fn small_convolutions_match_their_definition() {
    let mut random = Random(1);
    for _ in 0..400 {
        let (axes, batch) = (1 + random.below(3), random.pick(&[0, 1, 1, 2, 2, 3]));
        let slides = [0, 1, 2].map(|axis| {
            let input = random.below(8);
            if axis + axes < 3 { Slide::UNIT } else { random_slide(&mut random, input) }
        });
        let [depth, width] = [(); 2].map(|()| random.pick(&[0, 1, 1, 1, 1, 2, 3, 8, 17]));
        let groups = if depth * width == 1 { random.pick(&[1, 3, 16, 75]) } else { random.pick(&[1, 1, 3]) };
        check(&mut random, Conv { batch, groups, depth, width, slides });
    }
}

#[test]
fn large_convolutions_match_across_bands_and_shares() {
    let mut random = Random(2);
    let sizes =
        [[5, 30, 1, 1, 32], [3, 20, 1, 20, 40], [2, 20, 2, 3, 140], [1, 5, 1, 700, 20], [3, 25, 70, 1, 1]];
    for [batch, size, groups, depth, width] in sizes.repeat(3) {
        let slides = [Slide::UNIT, random_slide(&mut random, size), random_slide(&mut random, size)];
        check(&mut random, Conv { batch, groups, depth, width, slides });
    }
}

#[test]
fn pools_match_their_definition() {
    let mut random = Random(3);
    for (batch, size, channels) in [(1, 3, 1), (2, 6, 9), (5, 20, 43), (3, 31, 64)].repeat(4) {
        let mut slide = |input| Slide { kernel: 3, dilation: 1, ..random_slide(&mut random, input) };
        let slides =
            [slide(1), slide(size), slide(size)].map(|s| Slide { output: s.input.div_ceil(s.stride), ..s });
        let pooling = Pooling { batch, channels, slides, is_adaptive: false };
        let len = |size: fn(Slide) -> usize| batch * channels * slides.map(size).iter().product::<usize>();
        // Few distinct values, so that there are ties.
        let x: Vec<_> = random.floats(len(|slide| slide.input)).iter().map(|x| (x * 4.0).round()).collect();
        let y = random.floats(len(|slide| slide.output));
        let (mut winners, mut sums, mut spread) =
            (vec![None; y.len()], vec![0.0; y.len()], vec![0.0; x.len()]);
        for [output, _, input] in taps(batch, slides) {
            for (o, i) in
                (0..channels).map(|channel| (output * channels + channel, input * channels + channel))
            {
                winners[o] = winners[o].filter(|&best: &usize| x[best] >= x[i]).or(Some(i));
                sums[o] += f64::from(x[i]);
                spread[i] += f64::from(y[o]);
            }
        }
        let (largest, mut routed): (Vec<_>, _) =
            (winners.iter().map(|i| x[i.unwrap()]).collect(), vec![0.0; x.len()]);
        winners.iter().zip(&y).for_each(|(i, &y)| routed[i.unwrap()] += f64::from(y));
        let case = format!("{pooling:?}");
        check_kernel(&widened(&largest), &case, |out| f32::max_pool(&pooling, &x, out));
        check_kernel(&routed, &case, |out| f32::max_backward(&pooling, &x, &y, out));
        check_kernel(&sums, &case, |out| f32::sum_pool(&pooling, &x, out));
        check_kernel(&spread, &case, |out| f32::sum_backward(&pooling, &y, out));
    }
}

/// Checks prepared layers against the plain convolutions, which the tests above check.
fn check_layers(random: &mut Random, convs: &[Conv], tolerance: f64) {
    let len =
        |conv: &Conv, size: fn(Slide) -> usize| conv.groups * conv.slides.map(size).iter().product::<usize>();
    let x = random.floats(convs[0].batch * convs[0].depth * len(&convs[0], |slide| slide.input));
    let operands = |conv: &Conv| {
        let weight = random.floats(conv.width * conv.depth * len(conv, |slide| slide.kernel));
        let scale = ((conv.groups * conv.width) as f32 / weight.len() as f32).sqrt();
        let residual = random.floats(conv.batch * conv.width * len(conv, |slide| slide.output));
        [
            weight.iter().map(|value| value * scale).collect(),
            random.floats(conv.groups * conv.width),
            residual,
        ]
    };
    let operands: Vec<_> = convs.iter().map(operands).collect();
    let epilogues: Vec<_> = (operands.iter())
        .map(|[_, bias, residual]| {
            [Epilogue::Bias(bias), Epilogue::Activation(Unary::Relu), Epilogue::Residual(residual)]
        })
        .collect();
    let expected = (0..convs.len()).fold(x.clone(), |x, layer| {
        let mut out = vec![0.0; operands[layer][2].len()];
        convs[layer].forward(&x, &operands[layer][0], &epilogues[layer], &mut out);
        out
    });
    on_each_isa(|| {
        let filters: Vec<_> =
            convs.iter().zip(&operands).map(|(conv, all)| Filter::new(conv, &all[0])).collect();
        let layer =
            |index: usize| Layer { conv: convs[index], filter: &filters[index], epilogue: &epilogues[index] };
        let mut out = vec![f32::NAN; expected.len()];
        forward_layers(&(0..convs.len()).map(layer).collect::<Vec<_>>(), &x, &mut out);
        assert_close(&out, &widened(&expected), tolerance, &format!("{convs:?}"));
    });
}

#[test]
fn consecutive_layers_match_when_run_in_tiles() {
    let mut random = Random(4);
    for _ in 0..150 {
        let (axes, batch) = (1 + random.below(2), random.pick(&[1, 1, 3]));
        let mut sizes = [1, random.pick(&[1, 9, 70]), random.pick(&[2, 7, 90])];
        let mut channels = random.pick(&[1, 4]);
        let layer = |_| {
            let slides = [0, 1, 2].map(|axis| {
                if axis + axes < 3 { Slide::UNIT } else { random_slide(&mut random, sizes[axis]) }
            });
            let (groups, width) = random.pick(&[(1, 1), (1, 18), (channels, 1)]);
            let conv = Conv { batch, groups, depth: channels / groups, width, slides };
            (sizes, channels) = (slides.map(|slide| slide.output), groups * width);
            conv
        };
        let convs: Vec<_> = (0..3).map(layer).collect();
        let count = 1 + random.below(3);
        check_layers(&mut random, &convs[..count], 4e-6);
    }
}

#[test]
fn winograds_method_matches_at_every_edge() {
    let mut random = Random(5);
    for (batch, inputs, padding, depth, width) in [
        (1, [12, 12], 1, 32, 32),
        (2, [13, 15], 0, 37, 45),
        (1, [7, 50], 2, 64, 33),
        (3, [33, 30], 1, 32, 64),
        // Too small for the larger tile.
        (1, [7, 7], 1, 64, 96),
        (9, [8, 9], 0, 35, 47),
        (2, [3, 21], 2, 32, 33),
    ] {
        let slide = |input| Slide {
            input,
            kernel: 3,
            output: input + 2 * padding - 2,
            padding: padding as isize,
            ..Slide::UNIT
        };
        let slides = [Slide::UNIT, slide(inputs[0]), slide(inputs[1])];
        // Evaluating at ±2 and interpolating magnifies rounding about tenfold.
        check_layers(&mut random, &[Conv { batch, groups: 1, depth, width, slides }], 2e-5);
    }
}
