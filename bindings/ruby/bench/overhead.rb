# frozen_string_literal: true

# Times each task from Ruby and from Rust, turn about, and checks that their answers are equal.
#
#   rake compile && ruby -I lib bench/overhead.rb [TASK...]
#
# TASK_TIMES names a built copy of the example that is Rust's half.

require "tallow"

FIXTURES = File.expand_path("../../../crates", __dir__)
SENTENCE = "Ada Lovelace left London for Turin, where the weather was warm and the coffee was strong."
SECONDS = 2.5
# A shorter task is repeated, as in Rust's half.
LEAST_SECONDS = 0.005

# The task, its class, its model, the inputs, the call, and the part of its result that Rust answers with.
WORKLOADS = [
  ["embed", Tallow::Embedder, nil, ["a cat"], ->(it, texts) { it.embed(texts) }, :first],
  ["embed", Tallow::Embedder, nil, [SENTENCE] * 64, ->(it, texts) { it.embed(texts) }, :first],
  ["rerank", Tallow::Reranker, nil, [SENTENCE] * 8, ->(it, texts) { it.rerank(texts[0], texts) }, -> { _1[0][:score] }],
  ["classify", Tallow::TextClassifier, nil, [SENTENCE], ->(it, texts) { it.classify(texts) }, -> { _1[0][0][:score] }],
  ["entities", Tallow::NER, nil, [SENTENCE], ->(it, texts) { it.extract_entities(texts) }, -> { _1[0].length }],
  ["image", Tallow::ImageClassifier, nil, ["#{FIXTURES}/tallow-io/tests/fixtures/images/turned.jpg"],
   ->(it, paths) { it.classify(paths) }, -> { _1[0][0][:score] }],
  ["transcribe", Tallow::Transcriber, "openai/whisper-tiny",
   ["#{FIXTURES}/tallow-models/tests/fixtures/speech/english.ogg"],
   ->(it, paths) { it.transcribe(paths[0]) }, -> { _1[:text] }],
  ["chat", Tallow::LLM, nil, ["Why is the sky blue?"],
   ->(it, texts) { it.chat(texts[0], max_tokens: 16, &:length) }, :itself],
  *[1, 50].map do |count|
    ["tokenize", Tallow::Tokenizer, Tallow::Embedder::DEFAULT_MODEL, [SENTENCE * count],
     ->(it, texts) { it.encode(texts[0]) }, :itself]
  end
].freeze

def now = Process.clock_gettime(Process::CLOCK_MONOTONIC)
def median(times) = times.sort[times.length / 2] * 1000

# The other process's threads stay awake for half a millisecond, so the first run of each turn is not counted.
def turn(&run) = Array.new(3, &run).drop(1)

def in_rust(rust, request)
  rust.puts JSON.generate(request)
  JSON.parse(rust.gets)
end

def in_ruby
  start = now
  (1..).each do |runs|
    result = yield
    return [(now - start) / runs, result] if now - start >= LEAST_SECONDS
  end
end

command = ENV.fetch("TASK_TIMES", "cargo run --quiet --release --package tallow-ruby --example task_times")
IO.popen(command, "r+") do |rust|
  puts "task                 Rust ms    Ruby ms   added"
  WORKLOADS.each do |task, kind, id, inputs, call, answer|
    next unless ARGV.empty? || ARGV.include?(task)

    model = kind.from_pretrained(id ||= kind::DEFAULT_MODEL)
    round = -> { [turn { in_rust(rust, [task, id, inputs]) }, turn { in_ruby { call.call(model, inputs) } }] }
    theirs, ours = round.call.map { |runs| runs.last.last }
    abort "#{task}: Ruby's answer isn't Rust's" unless answer.to_proc.call(ours) == theirs

    rounds = [round.call]
    deadline = now + SECONDS
    rounds << round.call while now < deadline
    times = rounds.transpose.map { |turns| median(turns.flatten(1).map(&:first)) }
    puts format("%<name>-18s %<rust>9.3f  %<ruby>9.3f  %<added>+5.1f%%",
                name: "#{task} #{inputs.sum(&:length)} B", rust: times[0], ruby: times[1],
                added: 100 * ((times[1] / times[0]) - 1))
  end
end
