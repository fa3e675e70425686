/* sizing.h: nothing. */
#pragma once
