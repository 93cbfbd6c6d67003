# Rscript peer.R FOLDER SETUP CALL: prints the seconds that CALL takes, when its first run ended, and the peak memory.
arguments <- commandArgs(trailingOnly = TRUE)
setwd(arguments[1])
eval(parse(text = arguments[2]))
proportions <- as.matrix(read.csv("proportions.csv", row.names = 1))
profiles <- as.matrix(read.csv("profiles.csv", row.names = 1))
design <- read.csv("design.csv", row.names = 1, stringsAsFactors = TRUE)
covariates <- read.csv("covariates.csv", row.names = 1)
text <- readLines("text.txt")
Y <- readBin("Y.bin", "double", nrow(profiles) * nrow(proportions))
dim(Y) <- c(nrow(profiles), nrow(proportions))
dimnames(Y) <- list(rownames(profiles), rownames(proportions))

# The innermost use counts, so that a call can leave its preparation out.
timed <- function(work) {
  if (length(times)) gc()
  start <- Sys.time()
  force(work)
  if (is.null(seconds)) seconds <<- as.numeric(Sys.time() - start, units = "secs")
}
times <- c()
while (length(times) < 5 && sum(times) < 15) {
  seconds <- NULL
  timed(eval(parse(text = arguments[3])))
  if (!length(times)) done <- as.numeric(Sys.time())
  times <- c(times, seconds)
  if (length(times) == 1) peak <- grep("VmHWM", readLines("/proc/self/status"), value = TRUE)
}
peak <- as.numeric(gsub("\\D", "", peak)) * 1024 / 1e9
cat(sprintf('\n{"seconds": %f, "done": %f, "peak": %f}\n', median(times), done, peak))
