"""Compare memory policies: by what they recall of a stream, or on a series of real tasks."""

from arc.lab._compare import compare, compare_sync
from arc.lab._curve import LearningCurves
from arc.lab._data_tasks import data_tasks
from arc.lab._recall import RecalledNote, RecallRequest
from arc.lab._report import Report
from arc.lab._series import Series, SeriesTask, series_from_file
from arc.lab._series_run import run_series, run_series_sync
from arc.lab._stream import Question, Stream, from_export, from_file, from_locomo, from_trajectories
from arc.lab._synthetic import synthetic

__all__ = [
    "LearningCurves",
    "Question",
    "RecallRequest",
    "RecalledNote",
    "Report",
    "Series",
    "SeriesTask",
    "Stream",
    "compare",
    "compare_sync",
    "data_tasks",
    "from_export",
    "from_file",
    "from_locomo",
    "from_trajectories",
    "run_series",
    "run_series_sync",
    "series_from_file",
    "synthetic",
]
