# Rscript peer.R FOLDER SETUP CALL: prints the seconds that CALL takes and the peak memory, as JSON.
arguments <- commandArgs(trailingOnly = TRUE)
setwd(arguments[1])
eval(parse(text = arguments[2]))
proportions <- as.matrix(read.csv("proportions.csv", row.names = 1))
profiles <- as.matrix(read.csv("profiles.csv", row.names = 1))
design <- read.csv("design.csv", row.names = 1, stringsAsFactors = TRUE)
Y <- readBin("Y.bin", "double", nrow(profiles) * nrow(proportions))
dim(Y) <- c(nrow(profiles), nrow(proportions))
dimnames(Y) <- list(rownames(profiles), rownames(proportions))

# The innermost use counts, so that a call can leave its preparation out.
timed <- function(work) {
  taken <- system.time(work)[["elapsed"]]
  if (is.null(seconds)) seconds <<- taken
}
times <- c()
while (length(times) < 5 && sum(times) < 2.5) {
  seconds <- NULL
  timed(eval(parse(text = arguments[3])))
  times <- c(times, seconds)
}
peak <- as.numeric(gsub("\\D", "", grep("VmHWM", readLines("/proc/self/status"), value = TRUE))) * 1024 / 1e9
cat(sprintf('\n{"seconds": %f, "peak": %f}\n', median(times), peak))
