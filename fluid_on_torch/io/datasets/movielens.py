"""MovieLens 1M. A sample is [user, gender, age, job, movie, [category, ...], [title word, ...], [2 * stars - 5]]."""

from __future__ import annotations

import functools
import re
import zipfile
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fluid_on_torch.io.datasets import common
from fluid_on_torch.io.readers.decorators import Reader

URL, MD5 = "https://dataset.bj.bcebos.com/movielens%2Fml-1m.zip", "c4d9eecfca2ab87c1945afe126590906"
age_table = [1, 18, 25, 35, 45, 50, 56]


class MovieInfo:
    """A film's id, categories and title."""

    def __init__(self, index: int | str, categories: list[str], title: str) -> None:
        self.index, self.categories, self.title = int(index), categories, title

    def value(self) -> list[Any]:
        """[id, category ids, title word ids]."""
        return self._encode(_catalogue(fetch()))

    def _encode(self, catalogue: _Catalogue) -> list[Any]:
        words = [catalogue.title_words[word] for word in self.title.lower().split()]
        return [self.index, [catalogue.categories[name] for name in self.categories], words]

    def __repr__(self) -> str:
        return f"<MovieInfo id({self.index}), title({self.title}), categories({self.categories})>"


class UserInfo:
    """A user's id, gender, age group and job."""

    def __init__(self, index: int | str, gender: str, age: int | str, job_id: int | str) -> None:
        self.index, self.job_id = int(index), int(job_id)
        self.is_male, self.age = gender == "M", age_table.index(int(age))

    def value(self) -> list[int]:
        """[id, 0 for male or 1 for female, index into `age_table`, job id]."""
        return [self.index, int(not self.is_male), self.age, self.job_id]

    def __repr__(self) -> str:
        gender = "FM"[self.is_male]
        return f"<UserInfo id({self.index}), gender({gender}), age({age_table[self.age]}), job({self.job_id})>"


class _Catalogue(NamedTuple):
    movies: dict[int, MovieInfo]
    users: dict[int, UserInfo]
    categories: dict[str, int]
    title_words: dict[str, int]


def _rows(path: str, table: str) -> Iterator[list[str]]:
    with zipfile.ZipFile(path) as archive, archive.open(f"ml-1m/{table}.dat") as file:
        for line in file:
            yield line.decode("latin-1").strip().split("::")


@functools.lru_cache(maxsize=1)
def _catalogue(path: str) -> _Catalogue:
    movies = [
        MovieInfo(index, categories.split("|"), re.sub(r"\(\d+\)$", "", title))
        for index, title, categories in _rows(path, "movies")
    ]
    users = [UserInfo(*row[:4]) for row in _rows(path, "users")]
    # Paddle numbers these in the order of a set, which changes from run to run. Sorted ids survive a checkpoint.
    categories = sorted({name for movie in movies for name in movie.categories})
    words = sorted({word for movie in movies for word in movie.title.lower().split()})
    return _Catalogue(
        {movie.index: movie for movie in movies},
        {user.index: user for user in users},
        {name: index for index, name in enumerate(categories)},
        {word: index for index, word in enumerate(words)},
    )


def _ratings(rand_seed: int, test_ratio: float, is_test: bool) -> Iterator[list[Any]]:
    path = fetch()
    catalogue = _catalogue(path)
    # Paddle draws the split from NumPy's global generator, so a script's later draws depend on it.
    np.random.seed(rand_seed)
    for user, movie, stars, _ in _rows(path, "ratings"):
        if (np.random.random() < test_ratio) == is_test:
            film = catalogue.movies[int(movie)]._encode(catalogue)
            yield [*catalogue.users[int(user)].value(), *film, [2 * float(stars) - 5]]


def fetch() -> str:
    """Download the archive now, and return its path."""
    return common.download(URL, "movielens", MD5)


def train(*, rand_seed: int = 0, test_ratio: float = 0.1) -> Reader:
    """The ratings that `test` leaves out."""
    return lambda: _ratings(rand_seed, test_ratio, is_test=False)


def test(*, rand_seed: int = 0, test_ratio: float = 0.1) -> Reader:
    """A random share `test_ratio` of the ratings."""
    return lambda: _ratings(rand_seed, test_ratio, is_test=True)


def movie_info() -> dict[int, MovieInfo]:
    """The films, by id."""
    return _catalogue(fetch()).movies


def user_info() -> dict[int, UserInfo]:
    """The users, by id."""
    return _catalogue(fetch()).users


def movie_categories() -> dict[str, int]:
    """The id of each category."""
    return _catalogue(fetch()).categories


def get_movie_title_dict() -> dict[str, int]:
    """The id of each lower-case word of the titles."""
    return _catalogue(fetch()).title_words


def max_movie_id() -> int:
    """The highest id of a film."""
    return max(movie_info())


def max_user_id() -> int:
    """The highest id of a user."""
    return max(user_info())


def max_job_id() -> int:
    """The highest id of a job."""
    return max(user.job_id for user in user_info().values())
