"""A small made-up release in the real one's layout."""

import gzip
import json
import random

MODELS = {"Qwen/Qwen3-8B": "development", "deepseek-ai/DeepSeek-R1-Distill-Qwen-7B": "development"}
LLAMA = "deepseek-ai/DeepSeek-R1-Distill-Llama-8B"
RESULTS = "benchmark/FalseConsensus/results"
SEEDS = {"development": (42,), "confirmation": (45,)}
# One benchmark and one seed a phase, with a grid and a bar for evidence to match.
SMALL = (
    "experiment=paper",
    "benchmark=amc23",
    "collect.seeds={train:[42],dev:[42],test:[45]}",
    "rules.grids.consensus.schedule=[every_64,conclusion]",
    "rules.grids.consensus.min_tokens=[0]",
    "gates.min_baseline_correct=5",
)


def write_release(root, problems=20, models=MODELS, benchmarks=("amc23",), seeds=SEEDS):
    splits = [("train", "train", "train", "dev", "test")[i % 5] for i in range(problems)]
    assignments = [
        {"benchmark": b, "dataset_index": i, "split": split}
        for b in benchmarks
        for i, split in enumerate(splits)
    ]
    save(
        root / "benchmark/FalseConsensus/governor_v2/generated/split_manifest.json",
        {"assignments": assignments},
    )
    for benchmark in benchmarks:
        listed = [{"problem": f"What is {i} + 1?", "answer": i + 1.0} for i in range(problems)]
        save(root / f"benchmark/TokenDeprivation/data/{benchmark}/test.jsonl", *listed)
        for number, (model, role) in enumerate(models.items()):
            for phase in seeds if role == "development" else ["confirmation"]:
                labels = ["test"] if phase == "confirmation" else ["train", "dev"]
                for seed in seeds[phase]:
                    settings = {"model": model, "dataset": benchmark, "base_seed": seed, "budget": 16384}
                    settings |= {"phase": phase, "model_role": role, "split_labels": labels}
                    chosen = {i: listed[i] for i, split in enumerate(splits) if split in labels}
                    _write_run(root, f"m{number}__{benchmark}__seed_{seed}", settings, chosen)
    return root


def save(path, *records):
    path.parent.mkdir(parents=True, exist_ok=True)
    content = "".join(json.dumps(record) + "\n" for record in records).encode()
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)


def _write_run(root, name, settings, problems):
    run = root / RESULTS / "governor_v2" / f"{settings['phase']}__{name}"
    save(run / "main/run_manifest.json", {"run_settings": settings})
    trials = []
    for i, problem in problems.items():
        rng = random.Random(f"{name}{i}")
        tokens, right = rng.randrange(1500, 3000), str(i + 1)
        settles = rng.randrange(200, 900)  # until here the model holds one wrong answer
        text = "Sum it. Wait, once more.</think>" + f"\\boxed{{{right}}}"
        record = {
            "problem_id": i,
            "problem": problem["problem"],
            "target": problem["answer"],
            "full_text": text,
        }
        record |= {
            "tokens_used": tokens,
            "finished_naturally": True,
            "finish_reason": "stop",
            "final_answer": right,
        }
        record |= {
            "accounting": {"main_prompt_tokens": 9, "main_wall_clock_seconds": 1.0},
            "run_settings": settings,
        }
        save(run / f"main/traj/problem_{i}.json", record)
        origin = {key: settings[key] for key in ("model", "dataset", "base_seed")}
        origin |= {"problem_id": i, "main_token_count_recorded": tokens}
        for folder, kind, step in (("dense_simple32", "probe", 64), ("adaptive_simple32", "adaptive", 300)):
            probes = [_probe(at, right if at > settles else "999", kind) for at in range(step, tokens, step)]
            save(
                run / f"{folder}/probes/problem_{i}.json", origin | {"schema_version": kind, "probes": probes}
            )
        made = [
            _trial(at, *((right, 0.999) if at > settles else ("999", 0.6))) for at in range(150, tokens, 400)
        ]
        trials.append(origin | {"trials": made})
    part = "test" if settings["phase"] == "confirmation" else "full"
    save(root / RESULTS / f"related_work/deer_confidence_bank_cap30/{part}/{name}/trials.jsonl.gz", *trials)


def _probe(at, answer, kind):
    probe = {"token_position": at, "probe_answer": answer, "is_certain": True, "probe_out_tokens": 4}
    probe |= {"probe_prompt_tokens": at + 16, "probe_latency_seconds": 0.1}
    return probe | ({"trigger_types": ["conclusion_marker"]} if kind == "adaptive" else {})


def _trial(at, answer, confidence):
    trial = {
        "token_position": at,
        "trial_answer": answer,
        "confidence": confidence,
        "think_close_emitted": True,
    }
    trial |= {"trial_out_tokens": 3, "trial_prompt_tokens": at + 16, "trial_text": f"{{{answer}}}"}
    logprobs = [{"logprob": confidence - 1}] * 3
    return trial | {"trial_finish_reason": "stop", "trial_latency_seconds": 0.1, "logprobs": logprobs}
