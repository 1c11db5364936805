"""LifeOS's routes for answers, calendars, people and conversations, in the shapes of its commit 90a0358."""

from fastapi import APIRouter

router = APIRouter(prefix="/api")
