"""`fsp tune`'s accuracy for each number of shots: cpkp, kp, coop and the linear probe."""

import argparse
import statistics

from fewshot_sp.tuning import tune


def study(data: str, backbone: str | None, text_model: str | None, config: str, shots: list[int]) -> None:
    def accuracies(method: str, count: int, *keys: str) -> list[str]:
        settings = {"data.path": data, "tune.backbone": backbone, "text.model": text_model}
        given = {key: value for key, value in settings.items() if value}
        seeds = tune(config=config, settings=given | {"tune.method": method, "tune.shots": count})["seeds"]
        columns = ([seed[key] for seed in seeds] for key in ("accuracy", *keys))
        return [f"{statistics.mean(column):.2f} ± {statistics.stdev(column):.2f}" for column in columns]

    print("| Shots | cpkp | kp | coop | linear probe |\n|---:|---:|---:|---:|---:|")
    for count in shots:
        cells = accuracies("cpkp", count, "unpruned_accuracy")  # kp is the same training, left unpruned.
        cells += accuracies("coop", count) + accuracies("linear-probe", count)
        print(f"| {count} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--backbone")
    parser.add_argument("--text-model")
    parser.add_argument("--config", default="tune")
    parser.add_argument("--shots", type=int, nargs="+", default=[1, 2, 4, 8, 16])
    study(**vars(parser.parse_args()))
